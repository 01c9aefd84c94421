; All ways to place seven queens, printed in order.
(defglobal ?*size* = 7 ?*found* = 0)
(deffacts start (board))
(deffunction free (?row $?rows)
  (foreach ?other ?rows
    (if (or (= ?other ?row) (= (abs (- ?other ?row)) (- (+ (length$ ?rows) 1) ?other-index)))
      then (return FALSE)))
  TRUE)
(defrule rows => (loop-for-count (?row 1 ?*size*) do (assert (row ?row))))
(defrule extend (board $?rows) (row ?row&:(free ?row ?rows)) => (assert (board ?rows ?row)))
(defrule complete
  (board $?rows&:(= (length$ ?rows) ?*size*))
  => (assert (solution (string-to-field (str-cat (expand$ ?rows))))))
(defrule list
  (declare (salience -1))
  ?s <- (solution ?n) (not (solution ?m&:(< ?m ?n)))
  => (retract ?s) (bind ?*found* (+ ?*found* 1)) (printout t ?*found* ": " ?n crlf))
