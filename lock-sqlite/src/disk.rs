//! The kinds of file system that weaken locks. Only Linux is asked.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux is asked"))]
pub(crate) enum Disk {
    Ordinary,
    Memory,
    Remote,
}

impl Disk {
    #[cfg(target_os = "linux")]
    pub(crate) fn under(path: &Path) -> Self {
        use nix::sys::statfs::{FUSE_SUPER_MAGIC, FsType, NFS_SUPER_MAGIC, TMPFS_MAGIC, statfs};
        const CIFS: FsType = FsType(0xFF53_4D42_u32 as _);
        const SMB2: FsType = FsType(0xFE53_4D42_u32 as _);

        match statfs(path).map(|disk| disk.filesystem_type()) {
            Ok(TMPFS_MAGIC) => Self::Memory,
            Ok(NFS_SUPER_MAGIC | CIFS | SMB2 | FUSE_SUPER_MAGIC) => Self::Remote,
            _ => Self::Ordinary,
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn under(_: &Path) -> Self {
        Self::Ordinary
    }

    pub(crate) fn warning(self) -> Option<&'static str> {
        match self {
            Self::Ordinary => None,
            Self::Memory => Some(
                "The file is kept in memory (tmpfs): a reboot forgets every hold, and fences then \
                 keep rising only if the clock does.",
            ),
            Self::Remote => Some(
                "The file is on a network or FUSE file system, where SQLite's own locking may not \
                 work: two processes could hold one lock.",
            ),
        }
    }
}
