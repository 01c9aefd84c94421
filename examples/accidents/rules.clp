; Accident detection after the Linear Road benchmark: two cars stand at one place for two minutes.
; Each car reports every 30 seconds, and its position and speed are noisy.

(deftemplate Position
  (declare (time at) (expires 30s))
  (slot at (type INTEGER)) (slot car (type INTEGER)) (slot lane (type INTEGER))
  (slot metres (type FLOAT)) (slot kmh (type FLOAT)))

(deftemplate Pair
  (declare (time at) (expires 1s))
  (slot at (type INTEGER)) (slot a) (slot b) (slot gap (type FLOAT)) (slot kmh (type FLOAT)))

; One rule stands for all pairs of cars. The join is indexed, so only those that are close cost anything.
(defrule close
  (Position (car ?a) (lane ?lane) (at ?ta) (metres ?xa) (kmh ?va))
  (Position (car ?b&:(> ?b ?a)) (lane ?lane) (at ?tb) (metres ?xb) (kmh ?vb))
  (test (< (distance ?xa 0 ?xb 0) 20))
  => (assert (Pair (at (max ?ta ?tb)) (a ?a) (b ?b) (gap (abs (- ?xa ?xb))) (kmh (max ?va ?vb)))))

; A pair that has parted gets no more events, and is forgotten.
(deffuzzy crash
  (from Pair (by a b))
  (into Crash)
  (input gap (term short gaussian 0 6))
  (input kmh (term still ramp 15 5))
  (output degree (default 0) (defuzzifier weighted-sum) (term sure constant 1))
  (rule (strictly-persists (fading 2m 150s) (gap short) (kmh still)) => (degree sure))
  (queue by-timestamp)
  (refresh 10s)
  (forget 45s))

(defrule report
  (declare (throttle 1h ?a ?b))
  (Crash (a ?a) (b ?b) (degree ?degree&:(> ?degree 0.7)))
  => (printout t "accident of " ?a " and " ?b crlf))
