; Sensors that fall silent or run hot, and their means.

(deftemplate Sensor (slot id (type SYMBOL)) (slot room (type SYMBOL)) (slot limit (type FLOAT)))

(deftemplate Reading
  (declare (time at) (expires 1d))
  (slot at (type INTEGER))
  (slot sensor (type SYMBOL))
  (slot celsius (type FLOAT)))

(deffunction clock (?seconds)
  (format nil "%02d:%02d" (mod (div ?seconds 3600) 24) (mod (div ?seconds 60) 60)))

(defrule silent
  "A reading is not followed by another within 15 minutes."
  (on (absent (Reading (sensor ?id)) (Reading (sensor ?id) (at ?last)) 15m))
  (Sensor (id ?id) (room ?room))
  =>
  (printout t "silent " ?id " in " ?room " since " (clock ?last) crlf))

(defrule never-heard
  "A known sensor has had no reading at all for half an hour."
  (for 30m (Sensor (id ?id)) (not (latest 1 (by ?id) (Reading (sensor ?id)))))
  =>
  (printout t "never heard " ?id " by " (clock (now)) crlf))

(defrule too-warm
  "The latest reading has been above the limit for 20 minutes."
  (for 20m (Sensor (id ?id) (limit ?limit))
           (exists (latest 1 (by ?id) (Reading (sensor ?id) (celsius ?c&:(> ?c ?limit))))))
  =>
  (printout t "too warm " ?id " at " (clock (now)) crlf))

(defrule half-hourly-mean
  (aggregate (by ?id) (?from (window-start)) (?mean (avg ?c))
    (tumble 30m (Reading (sensor ?id) (celsius ?c))))
  =>
  (format t "mean %s from %s: %.1f%n" ?id (clock ?from) ?mean))
