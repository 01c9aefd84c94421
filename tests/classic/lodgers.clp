; Four lodgers on four floors, each with an instrument and a drink: one long join solves it.
(deffacts choices
  (kind ada) (kind ben) (kind cleo) (kind dev) (kind harp) (kind oboe) (kind drum) (kind viola)
  (kind tea) (kind cocoa) (kind juice) (kind water))
(defrule spread (kind ?x) => (loop-for-count (?floor 4) (assert (at ?x ?floor))))
(defrule solve
  (at ada ?a&~1&~4) (at ben ?b&:(> ?b ?a))
  (at cleo ?c&~?a&~?b&1|4) (at dev ?d&~?a&~?b&~?c&=(+ ?c 1))
  (at drum ?drum&1) (at harp ?harp&?b) (at oboe ?oboe&~?drum&~?harp&~?a)
  (at viola ?viola&~?drum&~?harp&~?oboe)
  (at tea ?tea&?viola) (at cocoa ?cocoa&:(= (abs (- ?cocoa ?tea)) 2))
  (at juice ?juice&~?tea&~?cocoa) (at water ?water&~?tea&~?cocoa&~?juice)
  (test (< ?water ?juice))
  => (printout t "ada " ?a " ben " ?b " cleo " ?c " dev " ?d crlf
       "drum " ?drum " harp " ?harp " oboe " ?oboe " viola " ?viola crlf
       "tea " ?tea " cocoa " ?cocoa " juice " ?juice " water " ?water crlf))
