; What every program here reads.

(deftemplate Room (slot name) (slot floor) (slot limit))
(deftemplate Guard (slot room) (slot who))
(deftemplate Note (slot room) (slot text))
(deftemplate Mode (declare (key room)) (slot room) (slot level))

(deftemplate Reading (declare (time at) (expires 30s)) (slot at) (slot room) (slot value))
(deftemplate Door (declare (time at) (expires 60s)) (slot at) (slot room) (slot state) (slot who))
(deftemplate Motion (declare (time at) (expires 25s)) (slot at) (slot room) (slot x) (slot y))
(deftemplate Badge (declare (time at)) (slot at) (slot room) (slot who))
(deftemplate End (declare (time at) (expires 1s)) (slot at))
