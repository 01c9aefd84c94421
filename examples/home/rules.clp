; Sensors behind zigbee2mqtt and plugs with Tasmota. Their messages are dated when they arrive.

(deftemplate Room (declare (time at arrival) (expires 1h))
  (slot at) (slot device (type STRING))
  (slot celsius (type FLOAT) (default nil)) (slot battery (type NUMBER) (default nil)))
(deftemplate Plug (declare (time at arrival) (expires 1h))
  (slot at) (slot device (type STRING)) (slot watts (type NUMBER)))
(deftemplate Presence (declare (time at arrival) (expires 1h))
  (slot at) (slot device (type STRING)) (slot state (type STRING)))
(deftemplate Alert (declare (time at) (expires 1m)) (slot at) (slot device) (slot what))

(defrule frost
  (Room (at ?at) (device ?device) (celsius ?celsius&:(< ?celsius 5)))
  => (assert (Alert (at ?at) (device ?device) (what "is near freezing"))))

(defrule low-battery
  (declare (throttle 1d ?device))
  (Room (at ?at) (device ?device) (battery ?percent&:(< ?percent 10)))
  => (assert (Alert (at ?at) (device ?device) (what "needs a battery"))))

(defrule finished
  (declare (throttle 1h ?device))
  (on (within 1h (seq (Plug (device ?device) (watts ?before&:(> ?before 100)))
                      (Plug (device ?device) (at ?at) (watts ?now&:(< ?now 5))))))
  => (assert (Alert (at ?at) (device ?device) (what "has finished"))))

(defrule offline
  (Presence (at ?at) (device ?device) (state "Offline"))
  => (assert (Alert (at ?at) (device ?device) (what "is offline"))))

(defrule tell (Alert (device ?device) (what ?what)) => (println ?device " " ?what))
