//! A disk that a test can fill.

use std::{path::PathBuf, process::Command};

use nix::sys::statvfs::statvfs;

use crate::process::Watchdog;

/// A `tmpfs` that holds every database which this process makes after it. It needs Linux, and the right to mount.
pub struct Disk {
    path: PathBuf,
    /// It is never dismissed, so it unmounts the disk however the process ends.
    _watchdog: Watchdog,
}

impl Disk {
    /// Mounts it on a new temporary folder. A process can have only one.
    pub fn mount() -> Self {
        let path = tempfile::Builder::new().prefix("onceward-").tempdir().expect("a temporary folder").keep();
        let watchdog = Watchdog::run(r#"umount --lazy "$1"; rmdir "$1""#, [&path]);
        let disk = Self { path, _watchdog: watchdog };
        assert!(disk.run_mount("mode=1777"), "a tmpfs is mounted");
        tempfile::env::override_temp_dir(&disk.path).expect("it is the only disk");
        disk
    }

    /// Shrinks it to what is in use. Files can still be overwritten, but none can grow.
    pub fn fill(&self) {
        // It refuses a size that its files have outgrown meanwhile.
        let is_full = (0..100).any(|_| {
            let usage = statvfs(&self.path).expect("it is mounted");
            let used = (usage.blocks() - usage.blocks_free()) * usage.fragment_size();
            self.run_mount(&format!("remount,size={used}"))
        });
        assert!(is_full, "the disk is shrunk");
    }

    /// Gives it its usual size back, which is half of the memory.
    pub fn make_room(&self) {
        assert!(self.run_mount("remount,size=50%"), "the disk is enlarged");
    }

    fn run_mount(&self, options: &str) -> bool {
        let mut mount = Command::new("mount");
        mount.args(["--types", "tmpfs", "--options", options, "tmpfs"]).arg(&self.path);
        mount.output().expect("mount runs").status.success()
    }
}
