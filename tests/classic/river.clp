; Three guards and three prisoners cross in a boat for two. The search is breadth first, and each
; state keeps the address of the one before it. The count is of those still on the near bank.
(deftemplate state (slot guards) (slot prisoners) (slot boat) (slot depth) (slot parent))
(deffacts start
  (state (guards 3) (prisoners 3) (boat 1) (depth 0) (parent none))
  (depth 0) (load 0 1) (load 0 2) (load 1 1) (load 2 0) (load 1 0))
(deffunction safe (?g ?p) (and (<= 0 ?g 3) (<= 0 ?p 3) (or (= ?g 0) (= ?g 3) (= ?g ?p))))
(defrule cross
  (depth ?d)
  ?s <- (state (guards ?g) (prisoners ?p) (boat ?b) (depth ?d))
  (load ?dg ?dp&:(safe (- ?g (* ?b ?dg)) (- ?p (* ?b ?dp))))
  (not (state (guards =(- ?g (* ?b ?dg))) (prisoners =(- ?p (* ?b ?dp))) (boat =(- 0 ?b))
              (depth ?earlier&:(< ?earlier ?d))))
  => (assert (state (guards (- ?g (* ?b ?dg))) (prisoners (- ?p (* ?b ?dp)))
                    (boat (- 0 ?b)) (depth (+ ?d 1)) (parent ?s))))
(defrule deepen
  (declare (salience -1))
  ?f <- (depth ?d) (not (state (guards 0) (prisoners 0)))
  => (retract ?f) (assert (depth (+ ?d 1))))
(defrule arrive ?s <- (state (guards 0) (prisoners 0)) => (assert (trace ?s)))
(defrule walk-back
  ?s <- (state (guards ?g) (prisoners ?p) (parent ?parent)) ?t <- (trace ?s $?path)
  => (retract ?t) (assert (trace ?parent (str-cat ?g "/" ?p) ?path)))
(defrule report
  (declare (salience -2))
  ?t <- (trace none $?path)
  (not (trace none $?other&:(< (str-compare (implode$ ?other) (implode$ ?path)) 0)))
  => (retract ?t) (printout t ?path crlf))
