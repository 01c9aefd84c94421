; Prints every digit of all that a platform's own mathematics could change. `.ci/check-platforms` runs it.

(deffunction show (?name $?values)
  (printout t ?name)
  (foreach ?value ?values (format t " %.17g" ?value))
  (println))

(deftemplate Point (declare (time at)) (slot at (type INTEGER)) (slot x (type FLOAT)))

(deffuzzy shapes
  (from Point)
  (into Shape)
  (input x (term bell bell 0.4 0.3 2.7) (term hill gaussian 0.5 0.2) (term step sigmoid 0.5 9)
    (term wave cosine 0.5 1.5) (term peak spike 0.3 2))
  (output y (range 0 1) (default 0) (term low gaussian 0.2 0.2) (term high sigmoid 0.7 11))
  (rule (x bell) (x wave) => (y low))
  (rule (x very hill) => (y somewhat high))
  (rule (x step) (x peak) => (y high)))

(defrule shape (Shape (y ?y)) => (show fuzzy ?y))

(defrule all
  =>
  (loop-for-count (?i 1 500)
    (bind ?small (/ ?i 501))
    (bind ?x (* ?i ?i 0.0021))
    (bind ?large (+ 1 ?x))
    (show circle (sin ?x) (cos ?x) (tan ?x) (sec ?x) (csc ?x) (cot ?x) (sin (** ?large 7)))
    (show arc (asin ?small) (acos ?small) (atan ?x) (asec ?large) (acsc ?large) (acot ?x) (atan2 ?x (- 0 ?small)))
    (show hyperbola (sinh ?x) (cosh ?x) (tanh ?small) (sech ?x) (csch ?x) (coth ?small))
    (show area (asinh ?x) (acosh ?large) (atanh ?small) (asech ?small) (acsch ?x) (acoth ?large))
    (show power (exp ?x) (log ?x) (log10 ?x) (sqrt ?x) (** ?x ?small) (mod ?x ?small) (+ (* ?x ?small) ?large))
    (show space (distance ?x ?small ?large 1e200) (geo-distance (* 89 ?small) ?small (- 0 ?small) (* 179 ?small))
      (bearing (* 89 ?small) ?small (- 0 ?small) (* 179 ?small)))
    (assert (Point (at 0) (x ?small))))
  (bind ?infinite (* 1e308 10.0))
  (show edges (- ?infinite ?infinite) (* ?infinite 0.0) (min 0.0 -0.0) (max -0.0 0.0) (/ 5e-324 2)))
