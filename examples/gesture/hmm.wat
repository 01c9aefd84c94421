;; The forward algorithm: how likely a hidden Markov model is to give a row of symbols.
(module
  ;; The first page holds two rows of at most 4,096 chances. The arguments come in pages after it.
  (memory (export "memory") 1)

  ;; The float at [row][column] of a table that is `width` wide.
  (func $cell (param $table i32) (param $width i32) (param $row i32) (param $column i32) (result f64)
    (f64.load (i32.add (local.get $table)
      (i32.shl (i32.add (i32.mul (local.get $row) (local.get $width)) (local.get $column)) (i32.const 3)))))

  ;; start[state], moves[from][to] and gives[state][symbol] are chances. Symbols count from 0.
  ;; It traps if the sizes do not agree, or if the model does not know a symbol.
  (func (export "likelihood")
    (param $start i32) (param $states i32)
    (param $moves i32) (param $move_count i32)
    (param $gives i32) (param $give_count i32)
    (param $seen i32) (param $steps i32)
    (result f64)
    (local $symbols i32) (local $symbol i64) (local $step i32) (local $from i32) (local $to i32)
    (local $before i32) (local $now i32) (local $chance f64) (local $total f64)

    (local.set $symbols (i32.div_u (local.get $give_count) (local.get $states)))
    (if (i32.or (i32.gt_u (local.get $states) (i32.const 4096))
          (i32.or (i32.ne (local.get $move_count) (i32.mul (local.get $states) (local.get $states)))
                  (i32.rem_u (local.get $give_count) (local.get $states))))
      (then unreachable))
    (if (i32.eqz (local.get $steps)) (then (return (f64.const 1))))

    (loop $each_step
      (local.set $symbol (i64.load (i32.add (local.get $seen) (i32.shl (local.get $step) (i32.const 3)))))
      (if (i64.ge_u (local.get $symbol) (i64.extend_i32_u (local.get $symbols))) (then unreachable))
      (local.set $before (local.get $now))
      (local.set $now (i32.xor (local.get $now) (i32.const 32768)))
      (local.set $total (f64.const 0))
      (local.set $to (i32.const 0))

      (loop $each_to
        ;; The chance of all that was seen before, and of being in this state now...
        (if (i32.eqz (local.get $step))
          (then (local.set $chance (call $cell (local.get $start) (i32.const 0) (i32.const 0) (local.get $to))))
          (else
            (local.set $chance (f64.const 0))
            (local.set $from (i32.const 0))
            (loop $each_from
              (local.set $chance (f64.add (local.get $chance) (f64.mul
                (call $cell (local.get $before) (i32.const 0) (i32.const 0) (local.get $from))
                (call $cell (local.get $moves) (local.get $states) (local.get $from) (local.get $to)))))
              (local.set $from (i32.add (local.get $from) (i32.const 1)))
              (br_if $each_from (i32.lt_u (local.get $from) (local.get $states))))))
        ;; ...and of giving this symbol there.
        (local.set $chance (f64.mul (local.get $chance)
          (call $cell (local.get $gives) (local.get $symbols) (local.get $to) (i32.wrap_i64 (local.get $symbol)))))
        (f64.store (i32.add (local.get $now) (i32.shl (local.get $to) (i32.const 3))) (local.get $chance))
        (local.set $total (f64.add (local.get $total) (local.get $chance)))
        (local.set $to (i32.add (local.get $to) (i32.const 1)))
        (br_if $each_to (i32.lt_u (local.get $to) (local.get $states))))

      (local.set $step (i32.add (local.get $step) (i32.const 1)))
      (br_if $each_step (i32.lt_u (local.get $step) (local.get $steps))))
    (local.get $total)))
