; Gestures on touch pads: each stroke is scored by hidden Markov models, in a WebAssembly module.

(defwasm hmm
  (module "hmm.wat")
  (function likelihood (FLOATS FLOATS FLOATS INTEGERS) FLOAT))

(deftemplate Move
  (declare (time at ms))
  (slot at (type INTEGER))
  (slot pad (type SYMBOL))
  (slot dx (type INTEGER))
  (slot dy (type INTEGER)))

(deftemplate Model (slot name) (multislot start) (multislot moves) (multislot gives))
(deftemplate Stroke (declare (time at) (expires 1s)) (slot at) (slot pad) (multislot headings))
(deftemplate Score (declare (time at) (expires 1s)) (slot at) (slot pad) (slot name) (slot bits))

; Each state is one side of the shape. `gives` has a row for each: right, up, left, down.
(deffacts models
  (Model (name corner) (start 1 0)
    (moves 0.7 0.3
           0   1)
    (gives 0.05 0.05 0.05 0.85
           0.85 0.05 0.05 0.05))
  (Model (name shake) (start 0.5 0.5)
    (moves 0.5 0.5
           0.5 0.5)
    (gives 0.85 0.05 0.05 0.05
           0.05 0.05 0.85 0.05))
  (Model (name square) (start 1 0 0 0)
    (moves 0.6 0.4 0   0
           0   0.6 0.4 0
           0   0   0.6 0.4
           0   0   0   1)
    (gives 0.85 0.05 0.05 0.05
           0.05 0.85 0.05 0.05
           0.05 0.05 0.85 0.05
           0.05 0.05 0.05 0.85)))

(deffunction heading (?dx ?dy)
  (if (>= (abs ?dx) (abs ?dy))
    then (if (>= ?dx 0) then 0 else 2)
    else (if (> ?dy 0) then 1 else 3)))

(defrule stroke
  "A stroke ends when its pad has been still for 300 ms."
  (aggregate (by ?pad) (?headings (collect (heading ?dx ?dy))) (?end (window-end))
    (session 300ms (Move (pad ?pad) (dx ?dx) (dy ?dy))))
  =>
  (assert (Stroke (at ?end) (pad ?pad) (headings ?headings))))

(defrule score
  "By how many bits a model explains the stroke better than chance does."
  (Stroke (at ?at) (pad ?pad) (headings $?headings))
  (Model (name ?name) (start $?start) (moves $?moves) (gives $?gives))
  =>
  (bind ?chance (likelihood ?start ?moves ?gives ?headings))
  (assert (Score (at ?at) (pad ?pad) (name ?name)
                 (bits (+ (/ (log ?chance) (log 2)) (* 2 (length$ ?headings)))))))

(defrule recognised
  (Score (at ?at) (pad ?pad) (name ?name) (bits ?bits))
  (not (Score (at ?at) (pad ?pad) (bits ?more&:(> ?more ?bits))))
  =>
  (format t "%05.2f %s: %s (%.1f bits)%n" ?at ?pad (if (> ?bits 3) then ?name else scribble) ?bits))
