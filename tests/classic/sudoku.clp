; A 4 by 4 sudoku, solved by striking out candidates.
(deftemplate cell (slot row) (slot column) (slot box) (multislot may (default 1 2 3 4)))
(deffacts puzzle (given 0 1 0 0 0) (given 1 0 0 2 0) (given 2 0 3 0 0) (given 3 0 0 0 4) (show 0))
(defrule lay-out
  (declare (salience 1))
  (given ?r $?before ?digit $?)
  => (bind ?c (length$ ?before))
  (bind ?cell (assert (cell (row ?r) (column ?c) (box (+ (* 2 (div ?r 2)) (div ?c 2))))))
  (if (> ?digit 0) then (modify ?cell (may ?digit))))
(defrule strike
  ?known <- (cell (row ?r) (column ?c) (box ?b) (may ?digit))
  (or ?open <- (cell (row ?r) (may $?x ?digit $?y))
      ?open <- (cell (column ?c) (may $?x ?digit $?y))
      ?open <- (cell (box ?b) (may $?x ?digit $?y)))
  (test (neq ?known ?open))
  => (modify ?open (may ?x ?y)))
(defrule only-place-in-row
  ?cell <- (cell (row ?r) (column ?c) (may $?x ?digit $?y&:(> (length$ (create$ ?x ?y)) 0)))
  (not (cell (row ?r) (column ~?c) (may $? ?digit $?)))
  => (modify ?cell (may ?digit)))
(defrule show
  (declare (salience -1))
  ?s <- (show ?n) (cell (row =(div ?n 4)) (column ?c&=(mod ?n 4)) (may $?digits))
  => (retract ?s) (assert (show (+ ?n 1)))
  (printout t (implode$ ?digits) (if (= ?c 3) then crlf else " ")))
