; The queues and timers of `on`.

(defrule seq
  (on (within 20s (seq (Door (room ?r) (at ?t)) (Motion (room ?r) (at ?u)))))
  => (printout t "seq " ?r " " ?t " " ?u crlf))

(defrule recent
  (on (seq (Badge (room ?r) (at ?t)) (Motion (room ?r) (at ?u))) (context recent))
  => (printout t "recent " ?r " " ?t " " ?u crlf))

(defrule chronicle
  (on (seq (Reading (room ?r) (at ?t)) (Door (room ?r) (at ?u))) (context chronicle))
  => (printout t "chronicle " ?r " " ?t " " ?u crlf))

(defrule continuous
  (on (seq (Motion (room ?r) (at ?t)) (Door (room ?r) (at ?u))) (context continuous))
  => (printout t "continuous " ?r " " ?t " " ?u crlf))

(defrule cumulative
  (on (seq (Reading (room ?r) (at ?t)) (Badge (room ?r) (at ?u))) (context cumulative))
  => (printout t "cumulative " ?r " " ?t " " ?u crlf))

(defrule nested
  (on (within 40s (seq (and (Badge (room ?r)) (Motion (room ?r))) (Door (room ?r))))
      (context chronicle) (interval ?from ?to))
  => (printout t "nested " ?r " " ?from " " ?to crlf))

(defrule absent
  (on (absent (Badge (room ?r)) (Motion (room ?r) (at ?t)) 15s))
  => (printout t "absent " ?r " " ?t " " (now) crlf))

(defrule plus
  (on (plus (Badge (room ?r) (at ?t)) 17s))
  => (printout t "plus " ?r " " ?t " " (now) crlf))

(defrule periodic
  (on (periodic (Door (room ?r) (state open) (at ?t)) 14s (Door (room ?r) (state closed))))
  => (printout t "periodic " ?r " " ?t " " (now) crlf))

(defrule repeat
  (on (repeat 2 4 (by ?r) (Reading (room ?r) (value ?v)) (while (> ?v (prev ?v)))))
  => (printout t "repeat " ?r " " ?v crlf))

(defrule without
  (on (without (Badge (room ?r)) (Door (room ?r) (at ?t)) (Motion (room ?r) (at ?u))))
  => (printout t "without " ?r " " ?t " " ?u crlf))

(defrule aperiodic*
  (on (aperiodic* (Door (room ?r) (state open) (at ?t)) (Reading (room ?r) (value ?v))
                  (Door (room ?r) (state closed))))
  => (printout t "aperiodic* " ?r " " ?t " " ?v crlf))

(defrule guarded-seq
  (Mode (room ?r) (level high))
  (on (seq (Reading (room ?r) (at ?t)) (Motion (room ?r) (at ?u))) (context continuous))
  (Room (name ?r) (floor ?floor))
  => (printout t "guarded-seq " ?r " " ?floor " " ?t " " ?u crlf))

(defrule guarded-absent
  (Guard (room ?r) (who ?who))
  (on (absent (Door (room ?r)) (Reading (room ?r) (at ?t)) 12s))
  => (printout t "guarded-absent " ?r " " ?who " " ?t crlf))

(defrule guarded-periodic
  (Mode (room ?r) (level ?level))
  (on (periodic (Motion (room ?r) (at ?t)) 9s (Badge (room ?r))) (context recent))
  => (printout t "guarded-periodic " ?r " " ?level " " ?t " " (now) crlf))
