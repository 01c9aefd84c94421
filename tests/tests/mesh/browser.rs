//! Headless Chromium, driven through the WebDriver API of `chromedriver`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::Agent;

use super::support::{Process, eventually};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
/// The key under which WebDriver names an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
/// WebDriver's codes for these keys.
pub const ENTER: char = '\u{e007}';
pub const TAB: char = '\u{e004}';
pub const RIGHT: char = '\u{e014}';

/// A browser with one tab. Dropping it ends it.
pub struct Browser {
    agent: Agent,
    session: String,
    driver: Process,
    _profile: TempDir,
}

impl Browser {
    /// Opens `url` in a window of this width.
    pub fn open(url: &str, width: u32) -> Self {
        let start = || Process::start(Command::new("chromedriver").arg("--port=0"), &[]);
        let mut driver = start();
        let port = eventually(|| {
            let said = driver.stdout();
            // It gets a free port of IPv6, and then needs the same of IPv4.
            if said.contains("port not available") {
                driver = start();
            }
            let port = said.split_once("successfully on port ").and_then(|it| it.1.split_once('.'));
            port.map(|it| it.0.to_owned()).ok_or(said.clone())
        });
        let profile = TempDir::new().unwrap();
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
            --disable-background-networking --disable-component-update --disable-dev-shm-usage \
            --no-proxy-server --hide-scrollbars --remote-debugging-pipe";
        let mut args: Vec<_> = flags.split_whitespace().map(String::from).collect();
        args.push(format!("--user-data-dir={}", profile.path().display()));
        // No name resolves, so the page cannot depend on the internet, nor the browser call home.
        args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        // Chromium refuses to start its sandbox as root.
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        args.extend(is_root.then(|| "--no-sandbox".into()));

        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let mut browser = Self {
            agent: config.timeout_global(Some(COMMAND_TIMEOUT)).build().into(),
            session: format!("http://127.0.0.1:{port}/session"),
            driver,
            _profile: profile,
        };
        let wanted =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.resize(width, 900);
        browser.post("/url", json!({ "url": url }));
        browser
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let request = self.agent.post(format!("{}{path}", self.session));
        let mut response = request.content_type("application/json").send(body.to_string()).unwrap();
        let mut answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
        assert!(response.status().is_success(), "{path} {body}: {}", answer["value"]["message"]);
        answer["value"].take()
    }

    fn devtools(&self, command: &str, params: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": params}))
    }

    /// Sets the size of the page, which may be less than any window's.
    pub fn resize(&self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size);
        let is_resized = format!("innerWidth === {width} && innerHeight === {height}");
        self.until(&is_resized);
    }

    /// The value of an expression on the page.
    pub fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until an expression on the page is true.
    pub fn until(&self, expression: &str) {
        eventually(|| (self.eval(expression) == true).then_some(()).ok_or(expression.into()));
    }

    /// The text of each visible element that `selector` finds, with single spaces.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", Value::from(selector));
        let texts =
            ".filter(it => it.checkVisibility()).map(it => it.innerText.replace(/\\s+/g, ' '))";
        serde_json::from_value(self.eval(&(all + texts))).unwrap()
    }

    /// Waits until a visible element that `selector` finds has `words` in its text.
    pub fn sees(&self, selector: &str, words: &str) {
        eventually(|| match self.texts(selector) {
            texts if texts.iter().any(|text| text.contains(words)) => Ok(()),
            texts => Err(format!("no `{words}` in {selector}: {texts:?}; {:?}", self.errors())),
        });
    }

    fn act_on(&self, selector: &str, action: &str, body: Value) {
        let found = self.post("/element", json!({"using": "css selector", "value": selector}));
        self.post(&format!("/element/{}/{action}", found[ELEMENT].as_str().unwrap()), body);
    }

    pub fn click(&self, selector: &str) {
        self.act_on(selector, "click", json!({}));
    }

    /// Replaces the text of a field, key by key.
    pub fn type_into(&self, selector: &str, text: &str) {
        self.act_on(selector, "clear", json!({}));
        self.act_on(selector, "value", json!({ "text": text }));
    }

    /// Presses keys, wherever the focus is.
    pub fn press(&self, keys: &[char]) {
        let actions = keys
            .iter()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": Vec::from_iter(actions)}]}));
    }

    /// Presses Tab until an element that `selector` finds has the focus.
    pub fn tab_to(&self, selector: &str) {
        let is_there = format!("document.activeElement.matches({})", Value::from(selector));
        let reached = (0..200).any(|_| {
            self.press(&[TAB]);
            self.eval(&is_there) == true
        });
        assert!(reached, "Tab never leads to {selector}");
    }

    /// The errors and warnings on the console since the last call.
    pub fn errors(&self) -> Vec<String> {
        let log = self.post("/se/log", json!({"type": "browser"}));
        let entries = log.as_array().unwrap().iter();
        let bad = entries.filter(|it| it["level"] == "SEVERE" || it["level"] == "WARNING");
        bad.map(|it| it["message"].to_string()).collect()
    }

    /// Saves what is in the window as a PNG.
    pub fn save(&self, path: &Path) {
        let image = self.devtools("Page.captureScreenshot", json!({}));
        std::fs::write(path, STANDARD.decode(image["data"].as_str().unwrap()).unwrap()).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Ending the session ends Chromium, but not its driver.
        _ = self.agent.delete(&self.session).call();
        _ = self.driver.child.kill();
        _ = self.driver.child.wait();
    }
}
