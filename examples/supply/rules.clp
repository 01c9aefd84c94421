; A supply chain: each shipment extends the path of its lot, if the background knowledge allows that step.

(deftemplate Supplies (slot from (type SYMBOL)) (slot to (type SYMBOL)))

(deftemplate Shipment
  (declare (time at))
  (slot at (type INTEGER))
  (slot lot (type SYMBOL))
  (slot from (type SYMBOL))
  (slot to (type SYMBOL)))

; Where a lot is, and how it came there.
(deftemplate Path
  (declare (time at))
  (slot at (type INTEGER))
  (slot lot (type SYMBOL))
  (slot place (type SYMBOL))
  (multislot via))

; Background knowledge: a step may skip those in between.
(defrule direct (Supplies (from ?a) (to ?b)) => (assert (upstream ?a ?b)))
(defrule indirect (Supplies (from ?a) (to ?b)) (upstream ?b ?c) => (assert (upstream ?a ?c)))

(defrule leaves-its-source
  (on (Shipment (lot ?lot) (from ?from) (to ?to) (at ?at)))
  (not (Supplies (to ?from)))
  (upstream ?from ?to)
  =>
  (assert (Path (lot ?lot) (place ?to) (via ?from) (at ?at))))

(defrule goes-on
  "The Path that this asserts is its own next X."
  (on (within 7d (seq (Path (lot ?lot) (place ?from) (via $?via))
                      (Shipment (lot ?lot) (from ?from) (to ?to) (at ?at))))
      (context chronicle))
  (upstream ?from ?to)
  =>
  (assert (Path (lot ?lot) (place ?to) (via ?via ?from) (at ?at))))

(defrule delivered
  (on (Path (lot ?lot) (place ?place) (via $?via)))
  (not (Supplies (from ?place)))
  =>
  (printout t "delivered " ?lot " to " ?place " via " ?via crlf))

(defrule off-the-chain
  (on (Shipment (lot ?lot) (from ?from) (to ?to)))
  (not (upstream ?from ?to))
  =>
  (printout t "off the chain " ?lot " " ?from ">" ?to crlf))

(defrule stuck
  (on (absent (Path (lot ?lot)) (Path (lot ?lot) (place ?place)) 3d))
  (exists (Supplies (from ?place)))
  =>
  (printout t "stuck " ?lot " at " ?place crlf))
