//! A data folder in memory, whose machine can lose power in the middle of a write.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Mutex, MutexGuard};

use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rete_node::peer::Folder;

pub struct Disk(Mutex<DiskState>);

struct DiskState {
    files: BTreeMap<String, Vec<u8>>,
    /// How many more writes of files with this prefix succeed, if the power is about to fail.
    fuse: Option<(&'static str, u32)>,
    has_failed: bool,
    rng: SmallRng,
}

impl Disk {
    pub fn new(seed: u64) -> Self {
        let rng = SmallRng::seed_from_u64(seed);
        Self(Mutex::new(DiskState { files: BTreeMap::new(), fuse: None, has_failed: false, rng }))
    }

    fn state(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock().expect("the disk does not panic")
    }

    /// Tears one of the next few writes of some kind, and fails all after it.
    pub fn arm_failure(&self) {
        let mut state = self.state();
        let prefix = ["", "log", "piece", "feed", "snapshot"][state.rng.random_range(0..5)];
        state.fuse = Some((prefix, state.rng.random_range(0..4)));
    }

    /// Makes it sound again, and says whether it had failed.
    pub fn repair(&self) -> bool {
        let mut state = self.state();
        state.fuse = None;
        std::mem::take(&mut state.has_failed)
    }

    /// Calls off a failure that has not come yet.
    pub fn disarm_failure(&self) {
        self.state().fuse = None;
    }

    /// `change` is told whether its write is the one that is torn.
    fn write(&self, name: &str, change: impl FnOnce(&mut DiskState, bool)) -> io::Result<()> {
        let state = &mut *self.state();
        if !state.has_failed {
            if let Some((_, left)) = state.fuse.as_mut().filter(|it| name.starts_with(it.0)) {
                (state.has_failed, *left) = (*left == 0, left.saturating_sub(1));
            }
            change(state, state.has_failed);
        }
        if state.has_failed { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

impl Folder for Disk {
    fn path(&self) -> String {
        "disk".into()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state().files.keys().cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<Option<Bytes>> {
        Ok(self.state().files.get(name).cloned().map(Into::into))
    }

    fn append(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.write(name, |DiskState { files, rng, .. }, is_torn| {
            let file = files.entry(name.into()).or_default();
            let start = file.len();
            file.extend(bytes);
            if is_torn {
                // The sectors of one write reach the disk in any order, and the file's size too.
                let mut points = [(); 3].map(|()| rng.random_range(start..=file.len()));
                points.sort_unstable();
                file[points[0]..points[1]].fill(0);
                file.truncate(if rng.random() { points[2] } else { file.len() });
            }
        })
    }

    fn put(&self, written: &[(String, Bytes)]) -> io::Result<()> {
        let first = written.first().map_or("", |(name, _)| name);
        self.write(first, |DiskState { files, rng, .. }, is_torn| {
            let surviving = written.iter().filter(|_| !is_torn || rng.random());
            files.extend(surviving.map(|(name, bytes)| (name.clone(), bytes.to_vec())));
        })
    }

    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.write(name, |DiskState { files, rng, .. }, is_torn| {
            if !is_torn || rng.random() {
                files.insert(name.into(), bytes.into());
            }
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.write(name, |state, _| drop(state.files.remove(name)))
    }
}
