; A keyed join with a broadcast table, a negation, and a second layer with another key.

(deftemplate Camera (slot id (type INTEGER)) (slot next (type INTEGER)))

(deftemplate Sighting (declare (time at) (expires 60s))
  (slot at (type INTEGER)) (slot plate (type INTEGER)) (slot camera (type INTEGER)))

(deftemplate Fine (declare (time at) (expires 5s))
  (slot at (type INTEGER)) (slot plate (type INTEGER)) (slot camera (type INTEGER)))

(defrule speeding
  (Sighting (plate ?plate) (camera ?first) (at ?before))
  (Camera (id ?first) (next ?second))
  (Sighting (plate ?plate) (camera ?second) (at ?at&:(> ?at ?before)))
  =>
  (assert (Fine (at ?at) (plate ?plate) (camera ?second))))

(defrule first-sighting
  (Sighting (plate ?plate) (at ?at))
  (not (Sighting (plate ?plate) (at ?before&:(< ?before ?at))))
  =>
  (printout t "oldest " ?plate " at " ?at crlf))

(defrule race
  (Fine (camera ?camera) (plate ?ahead) (at ?before))
  (Fine (camera ?camera) (plate ?behind&~?ahead) (at ?at&:(> ?at ?before)))
  =>
  (printout t "race of " ?ahead " and " ?behind " past " ?camera " at " ?at crlf))
