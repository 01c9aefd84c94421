; A watch on the Upper Bay of New York, from the Battery, in four stages.

(defglobal ?*lat* = 40.7005 ?*lon* = -74.015)

(deftemplate Report
  (declare (time BaseDateTime) (expires 1m))
  (slot BaseDateTime)
  (slot MMSI (type INTEGER)) (slot LAT (type FLOAT)) (slot LON (type FLOAT))
  (slot SOG (type FLOAT)) (slot VesselType (type FLOAT)))

(deftemplate Position
  (declare (time at) (expires 1m))
  (slot at) (slot vessel) (slot lat) (slot lon) (slot knots) (slot code))

(deftemplate Underway
  (declare (time at) (expires 1m))
  (slot at) (slot vessel) (slot lat) (slot lon) (slot class))

(deftemplate Contact
  (declare (time at) (expires 5m))
  (slot at) (slot vessel) (slot class) (slot metres))

; 1. A report that repeats a vessel's position is a duplicate. AIS says 91 and 181 for "unknown".
(defrule drop-duplicates
  (declare (throttle 5m ?vessel ?lat ?lon))
  (Report (BaseDateTime ?at) (MMSI ?vessel) (SOG ?knots) (VesselType ?code)
          (LAT ?lat&~nil&~91.0) (LON ?lon&~nil&~181.0))
  =>
  (assert (Position (at ?at) (vessel ?vessel) (lat ?lat) (lon ?lon) (knots ?knots) (code ?code))))

; 2. The codes are the ship types of AIS.
(deffunction class-of (?code)
  (if (eq ?code nil) then (return other))
  (if (<= 60 ?code 69) then (return ferry))
  (if (or (<= 31 ?code 32) (= ?code 52)) then tug else other))

(defrule classify
  (Position (at ?at) (vessel ?vessel) (lat ?lat) (lon ?lon) (knots ?knots&~nil&:(> ?knots 3)) (code ?code))
  =>
  (assert (Underway (at ?at) (vessel ?vessel) (lat ?lat) (lon ?lon) (class (class-of ?code)))))

; 3. Up to five kilometres away, from south-east round to west.
(defrule watch
  (Underway (at ?at) (vessel ?vessel) (lat ?lat) (lon ?lon) (class ?class))
  (test (< (geo-distance ?*lat* ?*lon* ?lat ?lon) 5000))
  (test (in-sector (bearing ?*lat* ?*lon* ?lat ?lon) 135 270))
  =>
  (assert (Contact (at ?at) (vessel ?vessel) (class ?class)
                   (metres (geo-distance ?*lat* ?*lon* ?lat ?lon)))))

(defrule enters
  (declare (once-per ?vessel))
  (window 5m (Contact (vessel ?vessel) (class ?class) (metres ?metres)))
  =>
  (printout t "contact " ?class " " ?vessel " at " (round ?metres) " m" crlf))

; 4. A vessel is approaching if its range falls by more than a metre a second.
(defrule alert
  (declare (once-per))
  (aggregate (?vessels (count))
    (aggregate (by ?vessel) (?rate (slope ?at ?metres))
      (window 3m (Contact (at ?at) (vessel ?vessel) (metres ?metres))))
    (test (and (numberp ?rate) (< ?rate -1))))
  (test (> ?vessels 2))
  =>
  (format t "alert at 00:%02d:%02d UTC: %d vessels are approaching%n"
          (div (mod (now) 3600) 60) (mod (integer (now)) 60) ?vessels))
