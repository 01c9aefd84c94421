//! The program and input that are used when none is given.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::Result;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const RULES: &str = include_str!("sample.clp");
const CAMERAS: u32 = 10;
const PLATES: u32 = 500;
const SIGHTINGS: u32 = 20_000;

/// Writes the files into `folder`, and gives the arguments that run them.
pub fn write(folder: &Path, seed: u64) -> Result<Vec<OsString>> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let cameras: String = (0..CAMERAS).map(|id| format!("{id},{}\n", id + 1)).collect();
    let sighting = |number| {
        let (plate, camera) = (rng.random_range(0..PLATES), rng.random_range(0..CAMERAS));
        format!("{},{plate},{camera}\n", number / 10)
    };
    let sightings: String = (0..SIGHTINGS).map(sighting).collect();

    let rules = folder.join("rules.clp");
    fs::write(&rules, RULES)?;
    let mut args = vec![rules.into()];
    for (template, header, rows) in
        [("Camera", "id,next", cameras), ("Sighting", "at,plate,camera", sightings)]
    {
        let path = folder.join(format!("{template}.csv"));
        fs::write(&path, format!("{header}\n{rows}"))?;
        let mut input = OsString::from(format!("--input={template}="));
        input.push(path);
        args.push(input);
    }
    Ok(args)
}
