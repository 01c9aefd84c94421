; The keys, histories and timers of `deffuzzy`. Fan is emitted.

(deffuzzy cooling
  (from Reading (by room))
  (into Fan)
  (input value (term mild triangle 10 20 30) (term hot ramp 20 32))
  (output speed (range 0 100) (default 0) (term slow constant 20) (term fast constant 90) (term full constant 100))
  (rule (occurred 12s (value mild)) => (speed slow))
  (rule (persists 20s (value hot)) => (speed fast))
  (rule (strictly-persists (fading 5s 15s) (value hot)) => (speed full))
  (refresh 10s)
  (broadcast (changes 5))
  (forget 40s))

(deffuzzy presence
  (from Motion (by room))
  (into Presence)
  (input x (term east ramp 0 30))
  (output level (range 0 1) (default 0) (term some ramp 0 1))
  (rule (persists 30s (x east)) => (level some))
  (queue by-timestamp)
  (schedule (once-in 8s))
  (broadcast (every 20s))
  (forget 45s))

(defrule presence-told
  (Presence (room ?r) (at ?t) (level ?level))
  => (printout t "presence-told " ?r " " ?t " " (format nil "%.6f" ?level) crlf))
