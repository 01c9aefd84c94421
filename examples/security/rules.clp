; One attacker in five logs: Zeek, a web server, Suricata, syslog and CloudTrail.

(deftemplate Connection (declare (time at) (expires 1h))
  (slot at (type FLOAT)) (slot source (type STRING)) (slot port (type INTEGER)) (slot state (type STRING)))
(deftemplate Request (declare (time at) (expires 1h))
  (slot at (type FLOAT)) (slot source (type STRING)) (slot path (type STRING)) (slot status (type INTEGER)))
(deftemplate Detection (declare (time at) (expires 1h))
  (slot at (type FLOAT)) (slot source (type STRING)) (slot signature (type STRING)) (slot severity (type INTEGER)))
(deftemplate Syslog (declare (time at) (expires 1h))
  (slot at (type FLOAT)) (slot program (type STRING)) (slot message (type STRING)))
(deftemplate Call (declare (time at) (expires 1h))
  (slot at (type FLOAT)) (slot source (type STRING)) (slot user (type STRING)) (slot action (type STRING)))

(deftemplate Suspect (declare (time at) (expires 1h) (key source)) (slot at) (slot source))

(defrule port-scan
  (declare (once-per ?source))
  (aggregate (by ?source) (?ports (count-distinct ?port)) (?at (max ?t))
    (window 1m (Connection (at ?t) (source ?source) (port ?port) (state "REJ"))))
  (test (>= ?ports 5))
  => (println ?source " scans ports")
     (assert (Suspect (at ?at) (source ?source))))

(defrule guessing-paths
  (declare (once-per ?source))
  (aggregate (by ?source) (?misses (count)) (window 1m (Request (source ?source) (status 404))))
  (test (>= ?misses 3))
  => (println ?source " guesses paths"))

(defrule severe
  (Detection (source ?source) (severity 1) (signature ?signature))
  => (println ?source " sets off: " ?signature))

(defrule suspect-logs-in
  (Suspect (source ?source))
  (Syslog (program "sshd") (message ?text&:(starts-with ?text "Accepted")))
  (test (contains ?text (str-cat " from " ?source " ")))
  => (println ?source " has logged in by SSH"))

(defrule suspect-in-the-cloud
  (Suspect (source ?source))
  (Call (source ?source) (user ?user) (action ?action))
  => (println ?source " calls " ?action " as " ?user))
