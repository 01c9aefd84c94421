; A bound global, and a `halt` that only the end of the input reaches. Tally is emitted.

(defglobal ?*badges* = 0)

(deftemplate Tally (slot number) (slot who))

(defrule global
  (Badge (who ?who))
  => (bind ?*badges* (+ ?*badges* 1))
     (assert (Tally (number ?*badges*) (who ?who))))

(defrule beside
  (Door (room ?r) (state open) (at ?t))
  (Door (room ?r) (state closed) (at ?u&:(> ?u ?t)))
  => (printout t "beside " ?r " " ?t " " ?u crlf))

(defrule halt
  (End)
  => (printout t "halt " ?*badges* crlf)
     (halt))
