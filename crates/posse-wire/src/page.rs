//! A self-contained HTML page. Its script writes users' names as text only.

/// A page, with the policy that lets it run its own script and style and nothing else.
pub struct Page {
    /// The document.
    pub html: String,
    /// Its Content-Security-Policy, which the document repeats.
    pub policy: String,
}

/// `data` is there for the script as `DATA`, beside the helpers of `page.js`.
pub fn page(title: &str, body: &str, style: &str, script: &str, data: &serde_json::Value) -> Page {
    let nonce = uuid::Uuid::new_v4().simple();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    );
    // In JSON a `<` is always inside a string, where this escape keeps it from ending the element.
    let data = data.to_string().replace('<', "\\u003c");
    let (shared_style, shared_script) = (include_str!("page.css"), include_str!("page.js"));
    let html = format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,">
<title>{title}</title>
<style nonce="{nonce}">{shared_style}{style}</style>
{body}
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="data">{data}</script>
<script type="module" nonce="{nonce}">{shared_script}{script}</script>
</html>
"#
    );
    Page { html, policy }
}
