//! The description of the HTTP API, and the `curl` examples of the manual.

use std::collections::BTreeSet;
use std::process::Command;

use rete_tests::command::root;
use rete_tests::manual::listings;
use serde_json::Value;

use super::http::call;
use super::outside::Receiver;
use super::sinks::deploy;
use super::support::{Process, mesh};

/// Asserts that `schema` has every key of `value`, at any depth, and the types that it has.
fn assert_described(value: &Value, schema: &Value, document: &Value) {
    let schema = schema["$ref"].as_str().map_or(schema, |it| document.pointer(&it[1..]).unwrap());
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() || schema["type"] == "number" => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    assert!(schema["type"].to_string().contains(kind), "{value} is not {schema}");
    for item in value.as_array().into_iter().flatten() {
        assert_described(item, &schema["items"], document);
    }
    for (key, member) in
        value.as_object().into_iter().flatten().filter(|_| schema["additionalProperties"].is_null())
    {
        assert!(schema["properties"][key].is_object(), "`{key}` is not described");
        assert_described(member, &schema["properties"][key], document);
    }
}

#[test]
fn the_document_has_every_route_and_describes_the_answers() {
    let (net, receiver) = (mesh(1), Receiver::start(200));
    let peer = &net.peers()[0];
    let document: Value = call(peer, "GET /openapi.json", "").1.parse().unwrap();
    let paths = document["paths"].as_object().unwrap();
    let source = std::fs::read_to_string(root().join("node/src/peer/http/routes.rs")).unwrap();
    let routed = source.split(".route(").skip(1).map(|rest| rest.split('"').nth(1).unwrap());
    assert_eq!(routed.collect::<BTreeSet<_>>(), paths.keys().map(String::as_str).collect());

    deploy(&net, 0, &format!("--lateness 0 --sink Alert={}", receiver.url)).assert_succeeds();
    call(peer, "POST /programs/p/facts?template=Reading", "at,n\n1,1\n2,x\n");
    // Removing the program comes last.
    for method in ["get", "post", "put", "delete"] {
        for (path, operations) in paths {
            let target = path
                .replace("{name}", "p")
                .replace("{ticket}", "7")
                .replace("{id}", "1")
                .replace("{rule}", "alert");
            let (code, body) = call(peer, &format!("{} {target}", method.to_uppercase()), "?");
            let Some(operation) = operations.get(method) else {
                assert!(code == 405 || code == 400, "{method} {path}: {code}");
                continue;
            };
            let responses = &operation["responses"];
            let response = responses
                .get(code.to_string())
                .or(responses.get("default").filter(|_| code >= 400));
            let response = response.unwrap_or_else(|| panic!("{method} {path}: {code} {body}"));
            let response = response["$ref"]
                .as_str()
                .map_or(response, |it| document.pointer(&it[1..]).unwrap());
            if let Some(content) = response["content"].get("application/json") {
                let answer = body.parse().unwrap_or_else(|_| panic!("{method} {path}: {body}"));
                assert_described(&answer, &content["schema"], &document);
            }
        }
    }
}

#[test]
#[ignore = "needs curl"]
fn the_curl_examples_give_the_answers_that_the_manual_shows() {
    assert!(run_examples("docs/http.md") >= 4);
    assert_eq!(run_examples("docs/time.md"), 1);
}

/// Runs the `curl` commands of a page, and gives how many of their answers it shows.
fn run_examples(page: &str) -> usize {
    let (net, receiver, listings) = (mesh(2), Receiver::start(200), listings(page));
    let rules = &listings.iter().find(|it| it.language == "clips").unwrap().text;
    let mut compared = 0;
    for (at, script) in listings.iter().enumerate().filter(|(_, it)| it.text.contains("curl ")) {
        let mut bash = Command::new("bash");
        bash.env("RETE_PEER", &net.peers()[0].http)
            .env("WEBHOOK", &receiver.url)
            .env("no_proxy", "*");
        let ended =
            Process::start(bash.args(["-ec", &script.text]), &[("rules.clp", rules)]).wait();
        ended.assert_succeeds();
        if let Some(shown) = listings.get(at + 1).filter(|it| it.language == "json") {
            assert_eq!(
                ended.stdout.parse::<Value>().unwrap(),
                shown.text.parse::<Value>().unwrap()
            );
            compared += 1;
        }
    }
    compared
}
