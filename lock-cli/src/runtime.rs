//! The async runtime.

use crate::exit::Failure;

/// Runs `work` on this thread. Renewals and connections get a thread of their own, so that they go
/// on while this one scans processes or waits for a terminal.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .map_err(Failure::system("starting a thread"))?;
    let result = runtime.block_on(work);
    // Dropping it would wait for a name lookup that hangs.
    runtime.shutdown_background();
    result
}
