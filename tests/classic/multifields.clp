; Sorts by swapping neighbours, drops repeats, then reduces an infix expression.
(deffacts start (list 9 4 7 1 4 8 2.5 9 -3))
(defrule swap
  (declare (salience 3))
  ?l <- (list $?a ?x ?y&:(< ?y ?x) $?b) => (retract ?l) (assert (list ?a ?y ?x ?b)))
(defrule repeat
  (declare (salience 2))
  ?l <- (list $?a ?x ?x $?b) => (retract ?l) (assert (list ?a ?x ?b)))
(defrule sorted
  (list $?all)
  => (printout t ?all crlf) (assert (sum (explode$ "2 * [ 3 + 4 * [ 1 + 1 ] ] + 5 * 6"))))
(defrule brackets
  (declare (salience 3))
  ?s <- (sum $?a [ ?x ] $?b) => (retract ?s) (assert (sum ?a ?x ?b)))
(defrule multiply
  (declare (salience 2))
  ?s <- (sum $?a ?x&:(numberp ?x) * ?y&:(numberp ?y) $?b)
  => (retract ?s) (assert (sum ?a (* ?x ?y) ?b)))
(defrule add
  (declare (salience 1))
  ?s <- (sum $?a [ ?x&:(numberp ?x) + ?y&:(numberp ?y) ] $?b)
  => (retract ?s) (assert (sum ?a (+ ?x ?y) ?b)))
(defrule total (sum ?x + ?y) => (printout t ?x " + " ?y " = " (+ ?x ?y) crlf) (assert (word a b c a b c)))
(defrule doubled (word $?half $?half) => (printout t "twice " ?half crlf))
