; Card fraud: runs, sequences and sliding totals over one stream of payments.

(deftemplate Payment
  (declare (time at))
  (slot at (type INTEGER))
  (slot card (type SYMBOL))
  (slot country (type SYMBOL))
  (slot cents (type INTEGER))
  (slot result (type SYMBOL) (allowed-values approved declined)))

(defrule guessed-the-code
  "Three declines and then an approval, within ten minutes."
  (declare (throttle 10m ?card))
  (on (within 10m (seq (repeat 3 3 (Payment (card ?card) (result declined) (cents ?tried)))
                       (Payment (card ?card) (result approved) (cents ?cents))))
      (context recent))
  =>
  (printout t "guessed " ?card " after " ?tried ": " ?cents crlf))

(defrule two-countries
  "A card is used abroad within an hour of its last payment."
  (on (within 1h (seq (Payment (card ?card) (result approved) (country ?here))
                      (Payment (card ?card) (result approved) (country ?there&~?here))))
      (context recent) (interval ?from ?to))
  =>
  (printout t "travelled " ?card " " ?here ">" ?there " in " (integer (/ (- ?to ?from) 60)) " min" crlf))

(defrule spree
  "More than 1,000 is spent within an hour. It is told once, until the total has dropped again."
  (declare (once-per ?card))
  (aggregate (by ?card) (?count (count)) (?total (sum ?cents))
    (window 1h (Payment (card ?card) (result approved) (cents ?cents))))
  (test (> ?total 100000))
  =>
  (printout t "spree " ?card " " ?count " payments: " ?total crlf))
