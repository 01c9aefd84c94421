; Seats guests in a row so that neighbours differ in sex and share a hobby.
; The search is depth-first, and tries the guest with the lowest number first.

(deftemplate Guest
  (slot id (type INTEGER))
  (slot sex (type SYMBOL))
  (slot hobby (type SYMBOL)))

(deftemplate Seat
  (slot number (type INTEGER))
  (slot guest (type INTEGER)))

(deftemplate Option
  (slot seat (type INTEGER))
  (slot guest (type INTEGER)))

(deftemplate Search
  (slot state (type SYMBOL))
  (slot seat (type INTEGER)))

(deffacts host
  (Seat (number 1) (guest 1))
  (Search (state propose) (seat 2)))

(defrule everyone-sits
  (declare (salience 10))
  ?search <- (Search (state propose))
  (not (and (Guest (id ?guest))
            (not (Seat (guest ?guest)))))
  =>
  (modify ?search (state done)))

(defrule propose
  (Search (state propose) (seat ?seat))
  (Seat (number =(- ?seat 1)) (guest ?left))
  (Guest (id ?left) (sex ?sex) (hobby ?hobby))
  (Guest (id ?guest) (sex ~?sex) (hobby ?hobby))
  (not (Seat (guest ?guest)))
  (not (Option (seat ?seat) (guest ?guest)))
  =>
  (assert (Option (seat ?seat) (guest ?guest))))

(defrule all-proposed
  (declare (salience -10))
  ?search <- (Search (state propose))
  =>
  (modify ?search (state choose)))

(defrule choose
  ?search <- (Search (state choose) (seat ?seat))
  ?option <- (Option (seat ?seat) (guest ?guest))
  (not (Option (seat ?seat) (guest ?other&:(< ?other ?guest))))
  =>
  (retract ?option)
  (modify ?search (state propose) (seat (+ ?seat 1)))
  (assert (Seat (number ?seat) (guest ?guest))))

(defrule back-up
  ?search <- (Search (state choose) (seat ?seat))
  (not (Option (seat ?seat)))
  ?taken <- (Seat (number =(- ?seat 1)) (guest ?guest))
  =>
  (retract ?taken)
  (modify ?search (seat (- ?seat 1)))
  (printout t "guest " ?guest " leaves seat " (- ?seat 1) crlf))

(defrule report
  (Search (state done))
  (Seat (number ?seat) (guest ?guest))
  =>
  (printout t "guest " ?guest " has seat " ?seat crlf))
