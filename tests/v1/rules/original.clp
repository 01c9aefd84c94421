; The rules that `changed.clp` replaces, late in the first half of the input.

(defrule kept
  (Door (room ?r) (state open) (at ?t))
  (Motion (room ?r) (at ?u))
  => (printout t "kept " ?r " " ?t " " ?u crlf))

(defrule kept-count
  (aggregate (by ?r) (?n (count)) (window 50s (Badge (room ?r))))
  => (printout t "kept-count " ?r " " ?n " " (now) crlf))

(defrule altered
  (Guard (room ?r) (who ?who))
  (Door (room ?r) (state closed) (at ?t))
  => (printout t "altered " ?r " " ?who " " ?t crlf))

(defrule removed
  (Reading (room ?r) (at ?t) (value ?v&:(> ?v 30)))
  => (printout t "removed " ?r " " ?t crlf))
