(deftemplate R (declare (time at)) (slot at (type INTEGER)) (slot k) (slot v))
(defrule count (aggregate (by ?k) (?n (count)) (tumble 10s (R (k ?k)))) => (println "count " ?k " " ?n))
(defrule silent (on (absent (R (k ?k)) (R (k ?k)) 13s)) => (println "silent " ?k))
(defrule stop (R (v 0)) => (println "stop") (halt))
