//! Seeded random programs of zones and spatial joins, with their input.
//!
//! All numbers lie on a coarse grid, so that facts fall on the very edges of zones and radii.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub struct Generator {
    random: StdRng,
    /// Whether positions are on the sphere, and the middle and the step of their grid.
    on_sphere: bool,
    middle: [f64; 2],
    step: f64,
}

const PRELUDE: &str = "
(deftemplate E (declare (time at) (expires 8s)) (slot at) (slot id) (slot k) (slot x) (slot y) (slot r))
(deftemplate F (declare (key id)) (slot id) (slot k) (slot x) (slot y) (slot r) (slot shape))
(deffunction within (?d ?r) (<= ?d ?r))
";

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let grids = [
            (false, [0.0, 0.0], 1.0),
            (false, [-4e6, 16_777_216.0], 0.25),
            (false, [0.0, 1e-6], 1e-7),
            (false, [1e14, 0.0], 3e7),
            (true, [40.7, -74.0], 0.0001),
            (true, [0.0, 180.0], 0.5),
            (true, [89.0, 170.0], 0.25),
            (true, [-60.0, 0.0], 20.0),
        ];
        let (on_sphere, middle, step) = grids[random.random_range(0..grids.len())];
        Self { random, on_sphere, middle, step }
    }

    fn pick<T: Clone>(&mut self, all: &[T]) -> T {
        all[self.random.random_range(0..all.len())].clone()
    }

    fn number(&mut self, value: f64) -> String {
        if value.fract() == 0.0 && value.abs() < 1e18 && self.random.random() {
            format!("{value}")
        } else {
            format!("{value:?}")
        }
    }

    fn coordinate(&mut self, axis: usize) -> String {
        let value = self.middle[axis] + self.step * f64::from(self.random.random_range(-4..=4));
        self.number(match (self.on_sphere, axis) {
            (true, 0) => value.clamp(-90.0, 90.0),
            (true, _) if value > 180.0 => value - 360.0,
            _ => value,
        })
    }

    fn position(&mut self) -> String {
        format!("{} {}", self.coordinate(0), self.coordinate(1))
    }

    fn radius(&mut self) -> String {
        let unit = self.step * if self.on_sphere { 6_371_008.8f64.to_radians() } else { 1.0 };
        let steps = self.pick(&[-1.0, 0.0, 0.3, 1.0, 1.0, 2.0, 2.0, 3.0, 5.0, 1e13]);
        self.number(unit * steps)
    }

    fn polygon(&mut self) -> String {
        let corners = (0..4).map(|_| format!("{} {}", self.coordinate(1), self.coordinate(0)));
        format!("\"POLYGON(({}))\"", Vec::from_iter(corners).join(", "))
    }

    fn distance(&mut self, a: &str, b: &str) -> String {
        let (a, b) = self.pick(&[(a, b), (b, a)]);
        let distance = format!("({}distance {a} {b})", if self.on_sphere { "geo-" } else { "" });
        self.pick(&["D", "D", "D", "D", "D", "(/ D 3)", "(* 0.1 D)", "(integer (* D 2))"])
            .replace('D', &distance)
    }

    fn at_most(&mut self, a: &str, b: &str) -> String {
        let forms = ["(< A B)", "(<= A B)", "(>= B A)", "(not (> A B))", "(within A B)", "(= A B)"];
        self.pick(&forms).replace('A', a).replace('B', b)
    }

    /// A test of `?x`, `?y` and `?k`.
    fn zone(&mut self, depth: u32) -> String {
        let axis = self.random.random_range(0..2);
        let (own, fixed) = (["?x", "?y"][axis], self.coordinate(axis));
        let centre = if self.random.random() {
            self.position()
        } else {
            format!("{} {}", self.middle[0], self.middle[1])
        };
        let sector = [0, 0]
            .map(|_| self.random.random_range(-2..10) * 45)
            .map(|it| it.to_string())
            .join(" ");
        let (distance, radius) = (self.distance("?x ?y", &centre), self.radius());
        match self.random.random_range(0..if depth == 0 { 9 } else { 14 }) {
            0 => self.at_most(own, &fixed),
            1 => self.at_most(&fixed, own),
            2 => format!("(<= {fixed} {own} {})", self.coordinate(axis)),
            3 => format!(
                "({} ?k {})",
                self.pick(&["eq", "==", "neq"]),
                self.pick(&["a", "1", "1.0"])
            ),
            4 => self.at_most(&distance, &radius),
            5 => self.at_most(&radius, &distance),
            6 if self.on_sphere => format!("(in-polygon ?x ?y {})", self.polygon()),
            7 if self.on_sphere => format!(
                "(in-sector (bearing {}) {sector})",
                self.pick(&[format!("{centre} ?x ?y"), format!("?x ?y {centre}")])
            ),
            6..=8 => format!("(in-sector {own} {sector})"),
            9 => format!("(not {})", self.zone(depth - 1)),
            _ => format!(
                "({} {} {})",
                self.pick(&["and", "and", "or"]),
                self.zone(depth - 1),
                self.zone(depth - 1)
            ),
        }
    }

    /// A test between `?x ?y ?r` and `?u ?v ?s ?shape`.
    fn closeness(&mut self, has_shape: bool) -> String {
        if has_shape && self.on_sphere && self.random.random_bool(0.3) {
            return "(in-polygon ?x ?y ?shape)".to_owned();
        }
        let fixed = self.radius();
        let radii = [
            &fixed,
            &fixed,
            "?r",
            "?s",
            "(+ ?r ?s)",
            "(- ?s ?r)",
            "(max ?r ?s)",
            "(/ (min ?r ?s) 0.5)",
            "(* ?r ?s)",
        ];
        let (distance, radius) = (self.distance("?x ?y", "?u ?v"), self.pick(&radii));
        self.at_most(&distance, radius)
    }

    fn rule(&mut self, name: usize, joins: bool) -> String {
        let (template, zone) = (self.pick(&["E", "E", "F"]), self.zone(2));
        let first = format!("({template} (id ?a) (k ?k) (x ?x) (y ?y) (r ?rSLOT))");
        let first = match self.random.random_range(0..if joins { 4 } else { 2 }) {
            0 => first.replace("SLOT", &format!("&:{zone}")),
            1 => first.replace("SLOT", "") + &format!(" (test {zone})"),
            _ => first.replace("SLOT", ""),
        };
        let (other, key) = (self.pick(&["E", "F"]), self.pick(&["", "", "(k ?k)", "(k a)"]));
        let (near, shape) =
            (self.closeness(other == "F"), if other == "F" { "(shape ?shape)" } else { "" });
        let view = self.pick(&["P", "P", "(window 3s P)", "(latest 2 (by ?b) P)"]);
        let pattern = |slot: &str| {
            let pattern = format!("({other} (id ?b) {key} (x ?u) (y ?v) {shape} (r ?s{slot}))");
            if other == "E" { view.replace('P', &pattern) } else { pattern }
        };
        let (inline, apart) =
            (pattern(&format!("&:{near}")), format!("{} (test {near})", pattern("")));
        let (second, late) = (self.pick(&[inline, apart]), self.zone(0));
        let far = self.closeness(false).replace("(< ", "(> ").replace("(<= ", "(>= ");
        let (rest, shown) = match self.random.random_range(0..9) {
            _ if !joins => (String::new(), ""),
            0 => (format!("(not (and {second}))"), ""),
            1 => (format!("(exists {second}) (test {late})"), ""),
            2 => {
                (format!("(aggregate (?n (count)) (?m (max ?b)) {second}) (test {late})"), "?n ?m")
            }
            3 => (format!("(for 2s {second}) (test {late})"), "?b"),
            4 => (format!("{} (F (id ?a)) (test {near})", pattern("")), "?b"),
            5 => (format!("(on (seq (E (id ?a)) (E (id ?c) (k ?k)))) {second}"), "?b ?c"),
            6 => (format!("(forall {} (test {far}))", pattern("")), ""),
            _ => (second, "?b"),
        };
        format!("(defrule r{name} {first} {rest} => (println r{name} \" \" ?a \" \" {shown}))\n")
    }

    pub fn rules(&mut self) -> String {
        let (zones, joins) = (self.pick(&[0, 30, 120]), self.random.random_range(1..6));
        (0..zones + joins)
            .fold(PRELUDE.to_owned(), |all, name| all + &self.rule(name, name >= zones))
    }

    /// `usual`, or now and then something on which a test fails or is always true.
    fn spoil(&mut self, usual: String) -> String {
        let odd = self.pick(&["nil", "91", "181", "1e999", "-1e999", "\"text\""]);
        if self.random.random_bool(0.02) { odd.to_owned() } else { usual }
    }

    /// A `-` before a fact retracts it.
    pub fn facts(&mut self) -> Vec<String> {
        let (mut facts, per_second) = (Vec::<String>::new(), self.pick(&[1, 4, 10]));
        for number in 0..70 {
            let usual = [self.coordinate(0), self.coordinate(1), self.radius(), self.polygon()];
            let [x, y, r, shape] = usual.map(|it| self.spoil(it));
            let (id, k) = (self.random.random_range(0..25), self.pick(&["a", "a", "1", "1.0"]));
            let slots = format!("(id {id}) (k {k}) (x {x}) (y {y}) (r {r})");
            let fact = match self.random.random_range(0..10) {
                0 if number > 0 => format!("-{}", self.pick(&facts).trim_start_matches('-')),
                0..4 => format!("(F {slots} (shape {shape}))"),
                _ => format!("(E (at {}) {slots})", number / per_second),
            };
            facts.push(fact);
        }
        facts
    }
}
