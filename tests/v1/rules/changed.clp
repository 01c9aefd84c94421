; What replaces `original.clp`. The rules that are new must not see the events that `kept` still holds.

(defrule kept
  (Door (room ?r) (state open) (at ?t))
  (Motion (room ?r) (at ?u))
  => (printout t "kept " ?r " " ?t " " ?u crlf))

(defrule kept-count
  (aggregate (by ?r) (?n (count)) (window 50s (Badge (room ?r))))
  => (printout t "kept-count " ?r " " ?n " " (now) crlf))

(defrule altered
  (Guard (room ?r) (who ?who))
  (Door (room ?r) (state open) (at ?t))
  => (printout t "altered anew " ?r " " ?who " " ?t crlf))

(defrule added
  (Door (room ?r) (state open) (at ?t))
  (Motion (room ?r) (at ?u))
  => (printout t "added " ?r " " ?t " " ?u crlf))
