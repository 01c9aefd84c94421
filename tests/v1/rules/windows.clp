; Windows, aggregates, `for` and the limits on firing.

(defrule window
  (window 15s (Badge (room ?r) (at ?t)))
  (Door (room ?r) (at ?u))
  => (printout t "window " ?r " " ?t " " ?u crlf))

(defrule latest
  (latest 2 (by ?r) (Badge (room ?r) (at ?t)))
  (Mode (room ?r) (level ?level))
  => (printout t "latest " ?r " " ?t " " ?level crlf))

(defrule functions
  (aggregate (by ?r)
    (?n (count)) (?values (count ?v)) (?distinct (count-distinct ?v)) (?sum (sum ?v)) (?avg (avg ?v))
    (?min (min ?v)) (?max (max ?v)) (?stddev (stddev ?v)) (?slope (slope ?t ?v))
    (?first (first ?v)) (?last (last ?v)) (?all (collect ?v)) (?from (window-start)) (?to (window-end))
    (window 25s (Reading (room ?r) (at ?t) (value ?v))))
  => (printout t "functions " ?r " " (now) " " ?n " " ?values " " ?distinct " " ?sum " " ?avg " " ?min " " ?max
                 " " ?stddev " " ?slope " " ?first " " ?last " " ?all " " ?from " " ?to crlf))

; Guards leave in another order than they came.
(defrule extremes
  (aggregate (?min (min ?who)) (?max (max ?who)) (?all (collect ?who)) (Guard (who ?who)))
  => (printout t "extremes " ?min " " ?max " " ?all crlf))

(defrule restricted
  (Room (name ?r) (limit ?limit))
  (aggregate (?n (count)) (latest 4 (by ?r) (Reading (room ?r) (value ?v))) (test (> ?v ?limit)))
  => (printout t "restricted " ?r " " ?n " " (now) crlf))

(defrule tumble
  (aggregate (by ?r) (?from (window-start)) (?sum (sum ?v)) (?max (max ?v))
    (tumble 24s (Reading (room ?r) (value ?v))))
  => (printout t "tumble " ?r " " ?from " " ?sum " " ?max crlf))

(defrule hop
  (aggregate (by ?r) (?from (window-start)) (?n (count)) (?who (collect ?w))
    (hop 45s 15s (Badge (room ?r) (who ?w))))
  => (printout t "hop " ?r " " ?from " " ?n " " ?who crlf))

(defrule session
  (aggregate (by ?r) (?from (window-start)) (?to (window-end)) (?n (count))
    (session 20s (Badge (room ?r))))
  => (printout t "session " ?r " " ?from " " ?to " " ?n crlf))

(defrule for
  (for 30s (Mode (room ?r) (level ?level)))
  => (printout t "for " ?r " " ?level " " (now) crlf))

(defrule for-not
  (for 12s (Room (name ?r)) (not (window 5s (Motion (room ?r)))))
  => (printout t "for-not " ?r " " (now) crlf))

(defrule once-per
  (declare (once-per ?r))
  (window 12s (Reading (room ?r) (at ?t)))
  => (printout t "once-per " ?r " " ?t crlf))

(defrule throttle
  (declare (throttle 25s ?r))
  (Reading (room ?r) (at ?t))
  => (printout t "throttle " ?r " " ?t crlf))
