//! What a Redis server says it has done.

use anyhow::{Result, ensure};
use test_servers::Redis;

pub(crate) struct Usage {
    pub(crate) cpu_seconds: f64,
    pub(crate) script_calls: f64,
    pub(crate) sets: f64,
}

impl Usage {
    fn read(server: &Redis) -> Self {
        let info: String = server.query(&["INFO", "cpu", "commandstats"]);
        let number = |label: &str| {
            let text = info.lines().find_map(|line| line.strip_prefix(label)?.split(',').next());
            text.and_then(|text| text.parse().ok()).unwrap_or(0.0)
        };
        Self {
            cpu_seconds: number("used_cpu_sys:") + number("used_cpu_user:"),
            script_calls: number("cmdstat_evalsha:calls=") + number("cmdstat_eval:calls="),
            sets: number("cmdstat_set:calls="),
        }
    }

    /// Measures some work, and checks that it left no lock behind.
    pub(crate) async fn of<T>(
        server: &Redis,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, Self)> {
        let before = Self::read(server);
        let result = work.await?;
        let after = Self::read(server);
        ensure!(server.query::<usize>(&["DBSIZE"]) <= 1, "more than the fence counter is left");
        let usage = Self {
            cpu_seconds: after.cpu_seconds - before.cpu_seconds,
            script_calls: after.script_calls - before.script_calls,
            sets: after.sets - before.sets,
        };
        Ok((result, usage))
    }
}
