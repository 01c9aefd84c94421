//! A data folder in memory, whose machine can lose power in the middle of a write.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Mutex, MutexGuard};

use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rete_node::peer::Folder;

pub struct Disk(Mutex<Platter>);

struct Platter {
    files: BTreeMap<String, Vec<u8>>,
    /// How many more writes of files with this prefix succeed, if the power is about to fail.
    fuse: Option<(&'static str, u32)>,
    has_failed: bool,
    rng: SmallRng,
}

impl Disk {
    pub fn new(seed: u64) -> Self {
        let rng = SmallRng::seed_from_u64(seed);
        Self(Mutex::new(Platter { files: BTreeMap::new(), fuse: None, has_failed: false, rng }))
    }

    fn platter(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().expect("the disk does not panic")
    }

    /// Tears one of the next few writes of some kind, and fails all after it.
    pub fn doom(&self) {
        let mut platter = self.platter();
        let prefix = ["", "log", "piece", "snapshot"][platter.rng.random_range(0..4)];
        platter.fuse = Some((prefix, platter.rng.random_range(0..4)));
    }

    /// Makes it sound again, and says whether it had failed.
    pub fn mend(&self) -> bool {
        let mut platter = self.platter();
        platter.fuse = None;
        std::mem::take(&mut platter.has_failed)
    }

    /// Calls off a failure that has not come yet.
    pub fn reprieve(&self) {
        self.platter().fuse = None;
    }

    /// `change` is told whether its write is the one that is torn.
    fn write(&self, name: &str, change: impl FnOnce(&mut Platter, bool)) -> io::Result<()> {
        let platter = &mut *self.platter();
        if !platter.has_failed {
            if let Some((_, left)) = platter.fuse.as_mut().filter(|it| name.starts_with(it.0)) {
                (platter.has_failed, *left) = (*left == 0, left.saturating_sub(1));
            }
            change(platter, platter.has_failed);
        }
        if platter.has_failed { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

impl Folder for Disk {
    fn path(&self) -> String {
        "disk".into()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.platter().files.keys().cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<Option<Bytes>> {
        Ok(self.platter().files.get(name).cloned().map(Into::into))
    }

    fn append(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.write(name, |Platter { files, rng, .. }, is_torn| {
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
        self.write(first, |Platter { files, rng, .. }, is_torn| {
            let lasting = written.iter().filter(|_| !is_torn || rng.random());
            files.extend(lasting.map(|(name, bytes)| (name.clone(), bytes.to_vec())));
        })
    }

    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.write(name, |Platter { files, rng, .. }, is_torn| {
            if !is_torn || rng.random() {
                files.insert(name.into(), bytes.into());
            }
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.write(name, |platter, _| drop(platter.files.remove(name)))
    }
}
