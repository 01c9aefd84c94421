//! Retraction by key, against a map.

use std::collections::BTreeMap;
use std::fmt::Write;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{PLANS, Project};

const RULES: &str = "
(deftemplate Item (declare (key site id)) (slot site) (slot id) (slot v (type INTEGER)))
(deftemplate Ask (declare (time at)) (slot at) (slot v))
(defrule answer (Ask (at ?at) (v ?v)) (Item (site ?site) (id ?id) (v ?v&~9)) => (println ?at \" \" ?site \" \" ?id))";

#[test]
fn a_retraction_needs_its_key_and_heeds_the_other_values_that_it_gives() {
    let (mut random, mut items) = (StdRng::seed_from_u64(1), BTreeMap::new());
    let (mut csv, mut expected) = ("@type,@op,at,site,id,v\n".to_owned(), Vec::new());
    for at in 1..600 {
        let [site, id, v] = [3, 4, 3].map(|count| random.random_range(0..count));
        let given = match random.random_range(0..4) {
            0 => format!("retract,,{site},{id},"),
            1 => format!("retract,,{site},{id},{v}"),
            _ => format!("assert,,{site},{id},{v}"),
        };
        if given.starts_with("assert") {
            items.insert((site, id), v);
        } else if given.ends_with(',') || items.get(&(site, id)) == Some(&v) {
            items.remove(&(site, id));
        }
        // Each question leaves again, so that it sees the items only as they are now.
        writeln!(csv, "Item,{given}\nAsk,,{at},,,{v}\nAsk,retract,{at},,,{v}").unwrap();
        let found = items.iter().filter(|(_, own)| **own == v);
        expected.extend(found.map(|((site, id), _)| format!("{at} {site} {id}")));
    }
    expected.sort_unstable();
    let project = Project::new(RULES).with("in.csv", &csv);
    for plan in PLANS {
        assert_eq!(
            project.run(&format!("--input in.csv {plan}")).sorted_lines(),
            expected,
            "{plan}"
        );
    }
}
