; Builds a tower from the bottom up, clearing whatever is in the way.
(deffacts world
  (on a table) (on b a) (on c b) (on d table) (on e d)
  (tower table b d a e c))
(defrule placed
  ?t <- (tower ?base ?block $?rest) (on ?block ?base)
  => (retract ?t) (assert (tower ?block ?rest)))
(defrule free-block
  (declare (salience -1))
  (tower ?base ?block $?) (not (on ?block ?base)) (on ?top ?block)
  => (assert (remove ?top)))
(defrule free-base
  (declare (salience -2))
  (tower ?base&~table ?block $?) (on ?top&~?block ?base)
  => (assert (remove ?top)))
(defrule dig (remove ?block) (on ?top ?block) => (assert (remove ?top)))
(defrule put-down
  ?r <- (remove ?block) ?o <- (on ?block ?under&~table) (not (on ? ?block))
  => (retract ?r ?o) (assert (on ?block table))
  (printout t "take " ?block " off " ?under crlf))
(defrule stack
  (declare (salience -3))
  (tower ?base ?block $?) ?o <- (on ?block ?from&~?base) (not (on ? ?block))
  (or (test (eq ?base table)) (not (on ? ?base)))
  => (retract ?o) (assert (on ?block ?base))
  (printout t "move " ?block " from " ?from " to " ?base crlf))
(defrule done (tower ?top) => (printout t ?top " is on top" crlf))
