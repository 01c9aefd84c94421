; Phases as modules: focus, auto-focus and return, with queries over facts.
(defmodule MAIN (export ?ALL))
(deftemplate order (slot id) (slot total) (slot state (default new)))
(deffacts orders (order (id 1) (total 30)) (order (id 2) (total -5)) (order (id 3) (total 120)))
(defrule start => (focus PRICE REPORT) (println (get-focus-stack)))
(defrule last (declare (salience -1)) => (println "done " (any-factp ((?o order)) (eq ?o:state new))))

(defmodule CHECK (import MAIN ?ALL))
(defrule negative (declare (auto-focus TRUE)) ?o <- (order (id ?id) (total ?t&:(< ?t 0)))
  => (println "refused " ?id) (retract ?o))

(defmodule PRICE (import MAIN ?ALL))
(defrule discount ?o <- (order (id ?id) (total ?t) (state new))
  => (println "priced " ?id) (modify ?o (total (- ?t 40)) (state priced)))

(defmodule REPORT (import MAIN ?ALL))
(defrule list (declare (salience 1))
  => (do-for-all-facts ((?o order)) TRUE (println ?o:id " costs " ?o:total)) (focus PRICE) (return) (println never))
(defrule skipped => (println skipped))
