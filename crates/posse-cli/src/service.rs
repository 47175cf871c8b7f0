//! What the commands that serve have in common.

/// Runs a service on this thread.
pub(crate) fn run<E: From<posse::Error>>(service: impl Future<Output = Result<(), E>>) -> Result<(), E> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(posse::Error::from)?
        .block_on(service)
}

#[cfg(unix)]
pub(crate) fn stop_signal() -> impl Future<Output = ()> {
    use tokio::signal::unix::{SignalKind, signal};
    let signals =
        signal(SignalKind::terminate()).and_then(|first| Ok((first, signal(SignalKind::interrupt())?)));
    async {
        let Ok((mut terminate, mut interrupt)) = signals else { return std::future::pending().await };
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(not(unix))]
pub(crate) async fn stop_signal() {
    let _ = tokio::signal::ctrl_c().await;
}
