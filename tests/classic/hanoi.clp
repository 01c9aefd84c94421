; The towers of Hanoi, with the stack of goals in one multifield.
(deftemplate peg (slot name) (multislot discs))
(deffacts start
  (peg (name left) (discs 1 2 3 4)) (peg (name middle)) (peg (name right))
  (goals 4 left right middle))
(defrule split
  ?g <- (goals ?n&~1 ?from ?to ?via $?rest)
  => (retract ?g)
  (assert (goals (- ?n 1) ?from ?via ?to 1 ?from ?to ?via (- ?n 1) ?via ?to ?from $?rest)))
(defrule move
  ?g <- (goals 1 ?from ?to ? $?rest)
  ?a <- (peg (name ?from) (discs ?disc $?under)) ?b <- (peg (name ?to) (discs $?pile))
  => (retract ?g) (modify ?a (discs ?under)) (modify ?b (discs ?disc ?pile)) (assert (goals ?rest))
  (printout t ?disc " from " ?from " onto " ?pile " at " ?to crlf))
(defrule done (goals) (peg (name ?name) (discs $?all&:(> (length$ ?all) 0)))
  => (printout t ?name " holds " ?all crlf))
