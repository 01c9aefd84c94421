; Flights out of New York in 2013: joins, self-joins and negation on real data.

(deftemplate Plane
  (slot tailnum (type STRING))
  (slot year (type INTEGER))
  (slot seats (type INTEGER)))

(deftemplate Weather
  (declare (time time_hour) (expires 1h))
  (slot time_hour (type INTEGER))
  (slot origin (type STRING))
  (slot wind_speed (type FLOAT))
  (slot visib (type FLOAT)))

(deftemplate Flight
  (declare (time time_hour) (expires 24h))
  (slot time_hour (type INTEGER))
  (slot carrier (type STRING))
  (slot flight (type INTEGER))
  (slot tailnum (type STRING))
  (slot origin (type STRING))
  (slot dest (type STRING))
  (slot dep_delay (type INTEGER))
  (slot arr_delay (type INTEGER)))

(defrule knock-on-delay
  (Flight (tailnum ?tail&~nil) (time_hour ?t1) (arr_delay ?late&~nil&:(> ?late 60)))
  (Flight (tailnum ?tail) (time_hour ?t2&:(> ?t2 ?t1)) (carrier ?c) (flight ?n)
          (dep_delay ?next&~nil&:(> ?next 30)))
  =>
  (printout t "knock-on " ?tail " " ?c ?n " " ?t2 " " ?late " " ?next crlf))

(defrule cancelled-in-bad-weather
  (Flight (dep_delay nil) (origin ?origin) (time_hour ?t) (carrier ?c) (flight ?n))
  (Weather (origin ?origin) (time_hour ?t) (visib ?visib&~nil) (wind_speed ?wind&~nil))
  (test (or (< ?visib 1) (> ?wind 25)))
  =>
  (printout t "weather " ?origin " " ?c ?n " " ?t crlf))

(defrule old-plane-late
  (Flight (tailnum ?tail) (dep_delay ?late&~nil&:(> ?late 120)) (time_hour ?t))
  (Plane (tailnum ?tail) (year ?year&~nil&:(< ?year 1990)))
  =>
  (printout t "old " ?tail " " ?year " " ?t " " ?late crlf))

(defrule unknown-plane-late
  (Flight (tailnum ?tail&~nil) (dep_delay ?late&~nil&:(> ?late 120)) (time_hour ?t))
  (not (Plane (tailnum ?tail)))
  =>
  (printout t "unregistered " ?tail " " ?t crlf))

(defrule rival-was-faster
  (Flight (origin ?from) (dest ?to) (time_hour ?t) (carrier ?slow)
          (arr_delay ?late&~nil&:(> ?late 90)))
  (Flight (origin ?from) (dest ?to) (time_hour ?t) (carrier ?fast&~?slow)
          (arr_delay ?early&~nil&:(<= ?early 0)))
  =>
  (printout t "rival " ?from "-" ?to " " ?t " " ?slow " " ?fast crlf))
