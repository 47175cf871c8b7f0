//! What every HTTP client of posse starts from.

use std::error::Error;

use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, Response, Url};

/// Refuses anything but an `http` or `https` address. The text is not repeated, since it may hold a password.
pub fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| "expected an address such as http://127.0.0.1:8000".to_owned())
}

/// A client that goes straight to `url`, and nowhere else.
pub fn builder(url: &Url) -> ClientBuilder {
    // The host may have chosen one already.
    #[allow(deprecated, reason = "the adapters link ring already, and it builds without CMake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().no_proxy().redirect(Policy::none());
    // A container may have no certificates to load.
    if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }
}

/// The root cause, which names no address.
pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

/// The body, unless it has more than `max_bytes`.
pub async fn read_body(mut response: Response, max_bytes: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(cause)? {
        if body.len() + chunk.len() > max_bytes {
            return Err(format!("its reply is above the limit of {max_bytes} bytes"));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
