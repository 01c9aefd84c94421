; Delays of flights: totals by day, totals over the last three hours, and planes that are late again.

(deftemplate Flight
  (declare (time time_hour))
  (slot time_hour (type INTEGER))
  (slot tailnum (type STRING))
  (slot origin (type STRING))
  (slot dep_delay (type INTEGER)))

(defrule daily
  (aggregate (by ?origin)
    (?day (window-start)) (?flights (count)) (?planes (count-distinct ?tail))
    (?mean (avg ?delay)) (?worst (max ?delay))
    (tumble 1d (Flight (origin ?origin) (tailnum ?tail) (dep_delay ?delay))))
  (test (neq ?mean nil))
  =>
  (format t "daily %s %d %d %d %.6f %d%n" ?origin ?day ?flights ?planes ?mean ?worst))

(defrule sliding
  (on (Flight (origin ?origin) (time_hour ?time) (dep_delay ?late&~nil&:(> ?late 120))))
  (aggregate (?n (count ?delay)) (?sum (sum ?delay)) (?least (min ?delay))
    (window 3h (Flight (origin ?origin) (dep_delay ?delay))))
  =>
  (printout t "sliding " ?origin " " ?time " " ?n " " ?sum " " ?least crlf))

(defrule again
  (on (within 12h (seq (Flight (tailnum ?tail&~nil) (dep_delay ?late&~nil&:(> ?late 60)))
                       (Flight (tailnum ?tail) (dep_delay ?delay&~nil&:(> ?delay 30)))))
      (interval ?from ?to))
  =>
  (printout t "again " ?tail " " (integer (- ?to ?from)) " " ?late " " ?delay crlf))
