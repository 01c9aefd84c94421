; What the Rete network holds. In all these files, a line of output starts with the name of its rule.

(deftemplate Hot (slot room) (slot since))
(deftemplate Alarm (slot room))
(deftemplate Count (slot room) (slot doors))
(deftemplate Last (declare (key room)) (slot room) (slot who) (slot at))
(deftemplate Echo (declare (time at) (expires 30s)) (slot at) (slot room) (slot value))
(deftemplate Awaited (slot room) (slot at))
(deftemplate Seen (declare (time at) (expires 40s) (unique)) (slot at) (slot room))

(defrule join
  (Door (room ?r) (state open) (at ?t))
  (Motion (room ?r) (at ?u))
  => (printout t "join " ?r " " ?t " " ?u crlf))

(defrule plain
  (Guard (room ?r) (who ?who))
  (Mode (room ?r) (level ?level))
  => (printout t "plain " ?r " " ?who " " ?level crlf))

(defrule later
  (Reading (room ?r) (at ?t) (value ?v))
  (Reading (room ?r) (at ?u&:(> ?u ?t)) (value ?w&:(> ?w (+ ?v 12))))
  => (printout t "later " ?r " " ?t " " ?u crlf))

; The matches of Door and Room have a virtual memory.
(defrule table
  (Door (room ?r) (state closed) (at ?t))
  (Room (name ?r) (floor ?floor) (limit ?limit))
  (Reading (room ?r) (at ?u) (value ?v&:(> ?v ?limit)))
  => (printout t "table " ?r " " ?floor " " ?t " " ?u crlf))

; Guard gains a fact in the first half, after matches have passed, so this memory has become real.
(defrule grown-table
  (Motion (room ?r) (at ?t))
  (Room (name ?r) (floor ?floor))
  (Guard (room ?r) (who ?who))
  => (printout t "grown-table " ?r " " ?floor " " ?who " " ?t crlf))

; Note gains one only in the second half, so this memory must be filled then.
(defrule due-table
  (Reading (room ?r) (at ?t))
  (Room (name ?r) (floor ?floor))
  (Note (room ?r) (text ?text))
  => (printout t "due-table " ?r " " ?floor " " ?text " " ?t crlf))

(defrule near
  (Motion (at ?t) (x ?x) (y ?y))
  (Motion (at ?u&:(> ?u ?t)) (x ?p) (y ?q))
  (test (< (distance ?x ?y ?p ?q) 9))
  => (printout t "near " ?t " " ?u crlf))

(defrule not
  (Room (name ?r))
  (not (Motion (room ?r)))
  => (printout t "not " ?r " " (now) crlf))

(defrule exists
  (Mode (room ?r) (level ?level))
  (exists (Door (room ?r) (state open)))
  => (printout t "exists " ?r " " ?level " " (now) crlf))

(defrule forall
  (Room (name ?r))
  (forall (Door (room ?r) (who ?who)) (Badge (room ?r) (who ?who)))
  => (printout t "forall " ?r " " (now) crlf))

(defrule not-and-test
  (Reading (room ?r) (at ?t) (value ?v))
  (not (and (Reading (room ?r) (value ?w)) (test (> ?w ?v))))
  => (printout t "not-and-test " ?r " " ?t " " (now) crlf))

; An Alarm has several supports, each of which has one of its own.
(defrule logical-first
  (logical (Reading (room ?r) (at ?t) (value ?v&:(> ?v 26))))
  => (assert (Hot (room ?r) (since ?t))))
(defrule logical-second
  (logical (Hot (room ?r)))
  => (assert (Alarm (room ?r))))
(defrule logical
  (Room (name ?r))
  (not (Alarm (room ?r)))
  => (printout t "logical " ?r " " (now) crlf))

(defrule modify-start
  (Room (name ?r))
  => (assert (Count (room ?r) (doors 0))))
(defrule modify
  (on (Door (room ?r) (state open)))
  ?count <- (Count (room ?r) (doors ?n))
  => (modify ?count (doors (+ ?n 1)))
     (printout t "modify " ?r " " (+ ?n 1) crlf))

(defrule keyed-replace
  (Badge (room ?r) (who ?who) (at ?t))
  => (assert (Last (room ?r) (who ?who) (at ?t))))
(defrule keyed
  (Last (room ?r) (who ?who) (at ?t))
  (Door (room ?r) (state open) (at ?u))
  => (printout t "keyed " ?r " " ?who " " ?t " " ?u crlf))

; Echoes are dated up to 20 s back, so they expire in another order than they came.
(defrule disorder-start
  (Reading (room ?r) (at ?t) (value ?v))
  => (assert (Echo (at (- ?t (mod (* 7 ?t) 21))) (room ?r) (value ?t)) (Awaited (room ?r) (at ?t))))
(defrule disorder
  ?awaited <- (Awaited (room ?r) (at ?t))
  (not (Echo (room ?r) (value ?t)))
  => (retract ?awaited)
     (printout t "disorder " ?r " " ?t " " (now) crlf))

(defrule unique-start
  (Motion (room ?r) (at ?t))
  => (assert (Seen (at (* 40 (div ?t 40))) (room ?r))))
(defrule unique
  (Seen (room ?r) (at ?t))
  => (printout t "unique " ?r " " ?t " " (now) crlf))
