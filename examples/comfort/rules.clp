; A FuzzyLite model rates each room. An inline model then asks how that has been of late.

(deftemplate Reading
  (declare (time at))
  (slot at (type INTEGER)) (slot room) (slot temperature (type FLOAT)) (slot humidity (type FLOAT)))

(deftemplate Comfort
  (declare (time at) (expires 1m))
  (slot at (type INTEGER)) (slot room) (slot comfort (type FLOAT)) (slot fan (type FLOAT)))

(deffuzzy comfort
  (model "comfort.fll")
  (from Reading (by room))
  (into Comfort)
  (broadcast changes)
  (forget 1d))

(defrule show
  (Comfort (at ?at) (room ?room) (comfort ?comfort) (fan ?fan))
  => (format t "%04d %s: comfort %.2f, fan %.0f%%%n" ?at ?room ?comfort ?fan))

; "Unpleasant for most of the last two minutes". It changes on the clock, between readings too.
(deffuzzy misery
  (from Comfort (by room))
  (into Misery)
  (input comfort (term poor ramp 5 3))
  (output share (default 0) (defuzzifier weighted-sum) (term all constant 1))
  (rule (persists 2m (comfort poor)) => (share all))
  (refresh 10s)
  (forget 1d))

(defrule complain
  (declare (throttle 10m ?room))
  (Misery (at ?at) (room ?room) (share ?share&:(> ?share 0.7)))
  => (format t "%04d %s: unpleasant for most of two minutes%n" ?at ?room))
