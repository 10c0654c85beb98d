//! The stores under test, and which faults each claims to survive.

use std::fmt;

use clap::ValueEnum;

use crate::fault::{Fault, Phase};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Target {
    Redis,
    RedisWatch,
    Sentinel,
    Cluster,
    Redlock,
    Postgres,
    Sqlite,
    // Last, so that the feature changes no other target's seed.
    #[cfg(feature = "containers")]
    RedlockContainers,
}

impl Target {
    pub(crate) fn faults(self, phase: Phase) -> Vec<Fault> {
        use Fault::*;
        let networked = |own: &[Fault]| {
            let common = [Kill, Pause, PauseHolder, Cut, BlackHole, LateReply, SlowLink, Freeze];
            [&common, own, &[Combined]].concat()
        };
        let (strict, counted) = match self {
            Self::Redis | Self::RedisWatch => (networked(&[Restart]), vec![RestartEmpty, Eviction]),
            Self::Sentinel => {
                (networked(&[]), vec![Failover, SplitFailover, CrashFailover, FreezeFailover])
            }
            Self::Cluster => {
                (networked(&[Migration]), vec![Failover, CrashFailover, FreezeFailover])
            }
            Self::Redlock => (networked(&[Restart, MinorityFreeze, MinorityLoss]), vec![Revoke]),
            Self::Postgres => (networked(&[Restart]), vec![Revoke]),
            Self::Sqlite => (vec![Kill, KillAll, Pause, PauseHolder], vec![Revoke]),
            #[cfg(feature = "containers")]
            Self::RedlockContainers => {
                (vec![Kill, PauseHolder, Freeze, MinorityFreeze, Disconnect, Combined], vec![])
            }
        };
        match phase {
            Phase::Strict => strict,
            Phase::Counted if self == Self::Redis => [counted, vec![Revoke]].concat(),
            Phase::Counted => counted,
            Phase::Unfenced => vec![PauseHolder],
        }
    }

    /// The part of the run that goes to the strict phase.
    pub(crate) fn strict_share(self) -> f64 {
        // A failover takes several times as long as any other fault.
        if matches!(self, Self::Sentinel | Self::Cluster) { 0.55 } else { 0.9 }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
