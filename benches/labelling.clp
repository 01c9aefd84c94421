; Labels each line in a drawing of solids as convex, concave, or an outline. A junction can be read
; in a few ways, and a reading is ruled out when the far end of one of its lines has none to match.

(deftemplate Point
  (slot id (type INTEGER))
  (slot solid (type INTEGER))
  (slot x (type INTEGER))
  (slot y (type INTEGER)))

(deftemplate Line
  (slot from (type INTEGER))
  (slot to (type INTEGER)))

; A line as seen from one end. Places count anticlockwise from the widest gap at that end.
(deftemplate Edge (slot from) (slot to) (slot angle) (slot place) (slot label))
(deftemplate Junction (slot point) (slot kind))
(deftemplate Shape (slot kind) (slot name) (multislot labels))
(deftemplate Reading (slot point) (slot shape) (slot possible (default yes)))
(deftemplate Claim (slot from) (slot to) (slot shape) (slot label))
(deftemplate Stage (slot name))

; An outline runs `in` or `out` of a junction, with the solid on its right.
(deffacts catalogue
  (Shape (kind ell) (name corner) (labels in out))
  (Shape (kind ell) (name notch) (labels out in))
  (Shape (kind ell) (name ridge-1) (labels convex in))
  (Shape (kind ell) (name ridge-2) (labels out convex))
  (Shape (kind ell) (name foot-1) (labels concave out))
  (Shape (kind ell) (name foot-2) (labels in concave))
  (Shape (kind arrow) (name corner) (labels in convex out))
  (Shape (kind arrow) (name foot) (labels concave convex concave))
  (Shape (kind arrow) (name notch) (labels convex concave convex))
  (Shape (kind fork) (name corner) (labels convex convex convex))
  (Shape (kind fork) (name hollow) (labels concave concave concave))
  (Shape (kind fork) (name notch-1) (labels concave out in))
  (Shape (kind fork) (name notch-2) (labels in concave out))
  (Shape (kind fork) (name notch-3) (labels out in concave))
  (reversed convex convex)
  (reversed concave concave)
  (reversed in out)
  (reversed out in))

(deffacts stages
  (Stage (name edges))
  (follows edges junctions)
  (follows junctions readings)
  (follows readings filter)
  (follows filter labels))

(defrule next-stage
  (declare (salience -10))
  ?stage <- (Stage (name ?name))
  (follows ?name ?next)
  =>
  (modify ?stage (name ?next)))

(defrule split-line
  (Stage (name edges))
  ?line <- (Line (from ?p) (to ?q))
  (Point (id ?p) (x ?px) (y ?py))
  (Point (id ?q) (x ?qx) (y ?qy))
  =>
  (retract ?line)
  (assert (Edge (from ?p) (to ?q) (angle (rad-deg (atan2 (- ?qy ?py) (- ?qx ?px))))))
  (assert (Edge (from ?q) (to ?p) (angle (rad-deg (atan2 (- ?py ?qy) (- ?px ?qx)))))))

(defrule two-lines-meet
  (Stage (name junctions))
  ?first <- (Edge (from ?p) (angle ?a) (place nil))
  ?second <- (Edge (from ?p) (angle ?b&:(> ?b ?a)) (place nil))
  (not (Edge (from ?p) (angle ~?a&~?b)))
  =>
  (bind ?place (if (< (- ?b ?a) 180) then 1 else 2))
  (modify ?first (place ?place))
  (modify ?second (place (- 3 ?place)))
  (assert (Junction (point ?p) (kind ell))))

(defrule three-lines-meet
  (Stage (name junctions))
  ?first <- (Edge (from ?p) (angle ?a) (place nil))
  ?second <- (Edge (from ?p) (angle ?b&:(> ?b ?a)) (place nil))
  ?third <- (Edge (from ?p) (angle ?c&:(> ?c ?b)) (place nil))
  =>
  (bind ?widest (max (- ?b ?a) (- ?c ?b) (- (+ ?a 360) ?c)))
  (bind ?turn (if (= ?widest (- ?b ?a)) then 2 else (if (= ?widest (- ?c ?b)) then 1 else 0)))
  (modify ?first (place (+ 1 ?turn)))
  (modify ?second (place (+ 1 (mod (+ ?turn 1) 3))))
  (modify ?third (place (+ 1 (mod (+ ?turn 2) 3))))
  (assert (Junction (point ?p) (kind (if (> ?widest 180) then arrow else fork)))))

(defrule read-junction
  (Stage (name readings))
  (Junction (point ?p) (kind ?kind))
  (Shape (kind ?kind) (name ?shape) (labels $?labels))
  (Edge (from ?p) (to ?q) (place ?place))
  =>
  (assert (Reading (point ?p) (shape ?shape)))
  (assert (Claim (from ?p) (to ?q) (shape ?shape) (label (nth$ ?place ?labels)))))

; The lowest of a solid's leftmost points is a corner of its outline, and so is that of the rightmost.
(defrule left-corner
  (declare (salience 10))
  (Stage (name filter))
  (Point (id ?p) (solid ?solid) (x ?x) (y ?y))
  (not (Point (solid ?solid) (x ?u) (y ?v&:(or (< ?u ?x) (and (= ?u ?x) (< ?v ?y))))))
  ?reading <- (Reading (point ?p) (shape ~corner) (possible yes))
  =>
  (modify ?reading (possible no)))

(defrule right-corner
  (declare (salience 10))
  (Stage (name filter))
  (Point (id ?p) (solid ?solid) (x ?x) (y ?y))
  (not (Point (solid ?solid) (x ?u) (y ?v&:(or (> ?u ?x) (and (= ?u ?x) (< ?v ?y))))))
  ?reading <- (Reading (point ?p) (shape ~corner) (possible yes))
  =>
  (modify ?reading (possible no)))

(defrule rule-out
  (Stage (name filter))
  (Claim (from ?p) (to ?q) (shape ?shape) (label ?label))
  (reversed ?label ?reversed)
  (not (Claim (from ?q) (to ?p) (label ?reversed)))
  ?reading <- (Reading (point ?p) (shape ?shape) (possible yes))
  =>
  (modify ?reading (possible no)))

(defrule withdraw
  (declare (salience 5))
  (Reading (point ?p) (shape ?shape) (possible no))
  ?claim <- (Claim (from ?p) (shape ?shape))
  =>
  (retract ?claim))

(defrule label
  (Stage (name labels))
  ?edge <- (Edge (from ?p) (to ?q) (label nil))
  (Claim (from ?p) (to ?q) (label ?label))
  (not (Claim (from ?p) (to ?q) (label ~?label)))
  =>
  (modify ?edge (label ?label)))

(defrule report
  (declare (salience -5))
  (Stage (name labels))
  (Edge (from ?p) (to ?q&:(< ?p ?q)) (label ?label))
  =>
  (printout t "line " ?p " " ?q " " ?label crlf))
