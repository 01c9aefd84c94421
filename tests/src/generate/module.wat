;; The module of random programs. `reference/module.rs` says in Rust what each function gives.
(module
  (memory (export "memory") 1)
  (global $counter (mut i32) (i32.const 1))
  (func (export "wasm_mix") (param $a i64) (param $b i32) (result i64)
    (i64.rem_s
      (i64.add (i64.mul (local.get $a) (i64.const 3)) (i64.extend_i32_s (local.get $b)))
      (i64.const 4)))
  ;; It traps on 0.
  (func (export "wasm_share") (param $a i32) (result i32)
    (i32.div_s (i32.const 3) (local.get $a)))
  (func (export "wasm_odd") (param $a i32) (result i32)
    (i32.and (local.get $a) (i32.const 1)))
  (func (export "wasm_half") (param $x f32) (result f32)
    (f32.mul (local.get $x) (f32.const 0.5)))
  (func (export "wasm_sum") (param $at i32) (param $count i32) (result f64) (local $sum f64)
    (block $done
      (loop $next
        (br_if $done (i32.eqz (local.get $count)))
        (local.set $sum (f64.add (local.get $sum) (f64.load (local.get $at))))
        (local.set $at (i32.add (local.get $at) (i32.const 8)))
        (local.set $count (i32.sub (local.get $count) (i32.const 1)))
        (br $next)))
    (local.get $sum))
  ;; It shows an instance that is used twice.
  (func (export "wasm_count") (param $a i32) (result i32)
    (global.set $counter (i32.add (global.get $counter) (local.get $a)))
    (i32.rem_s (global.get $counter) (i32.const 3))))
