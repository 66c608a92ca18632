//! Tests of JSON patch, merge patch and strategic merge patch.

use skeg_object::{Status, Value, value};
use skeg_schema::builtin;

use super::parse;
use crate::{
    PatchError, json_patch, merge_patch, strategic_merge_patch, unknown_json_patch_fields,
};

/// The patched object, or the status code.
fn outcome(result: Result<Value, PatchError>) -> Value {
    result.unwrap_or_else(|error| Status::from(error).code.into())
}

#[test]
fn json_patches_are_read_as_upstream_reads_them() {
    let cases = [
        (
            "{'op':'add','path':'/l/1','value':9}",
            "{'l':[1,9,2],'m':{'a/~':1}}",
        ),
        (
            "{'op':'add','path':'/l/-','value':9}",
            "{'l':[1,2,9],'m':{'a/~':1}}",
        ),
        (
            "{'op':'add','path':'/l/-1','value':9}",
            "{'l':[1,2,9],'m':{'a/~':1}}",
        ),
        ("{'op':'add','path':'ignored/m'}", "{'l':[1,2],'m':null}"),
        ("{'op':'remove','path':'/l/-2'}", "{'l':[2],'m':{'a/~':1}}"),
        ("{'op':'remove','path':'/m/a~1~0'}", "{'l':[1,2],'m':{}}"),
        (
            "{'op':'replace','path':'/m/b','value':2}",
            "{'l':[1,2],'m':{'a/~':1,'b':2}}",
        ),
        (
            "{'op':'replace','path':'/l/0','value':5}",
            "{'l':[5,2],'m':{'a/~':1}}",
        ),
        ("{'op':'replace','path':'','value':{}}", "{}"),
        (
            "{'op':'move','from':'/l/0','path':'/l/1'}",
            "{'l':[2,1],'m':{'a/~':1}}",
        ),
        (
            "{'op':'copy','from':'/l','path':'/m'}",
            "{'l':[1,2],'m':[1,2]}",
        ),
        (
            "{'op':'copy','from':'/absent','path':'/m'}",
            "{'l':[1,2],'m':null}",
        ),
        (
            "{'op':'test','path':'/absent','value':null},{'op':'remove','path':'/m'}",
            "{'l':[1,2]}",
        ),
        ("{'op':'test','path':'/l','value':[2,1]}", "422"),
        ("{'op':'add','path':'/l/3','value':9}", "422"),
        ("{'op':'add','path':'/absent/a','value':9}", "422"),
        ("{'op':'add','path':'/l/0/a','value':9}", "422"),
        ("{'op':'add','path':'','value':{}}", "422"),
        ("{'op':'remove','path':'/absent'}", "422"),
        ("{'op':'remove','path':'/l/-3'}", "422"),
        ("{'op':'replace','path':'/l/2','value':5}", "422"),
        ("{'op':'move','from':'/m','path':'/m/b'}", "422"),
        ("{'op':'frob','path':'/l'}", "422"),
        ("{'op':'remove'}", "422"),
        ("{'op':'remove','path':1}", "400"),
        ("1", "400"),
    ];
    for (operations, expected) in cases {
        let patched = json_patch(
            parse("{'l':[1,2],'m':{'a/~':1}}"),
            parse(&format!("[{operations}]")),
        );
        assert_eq!(outcome(patched), parse(expected), "{operations}");
    }
    let misspelled = parse("[{'op':'add','path':'/a','value':1},{'op':'copy','form':'/a'}]");
    assert_eq!(
        Vec::from_iter(unknown_json_patch_fields(&misspelled)),
        ["[1].form"]
    );
}

#[test]
fn a_json_patch_is_bounded_in_length_growth_depth_and_work() {
    let refusal = |object: Value, operations: &str, times: usize| {
        let patch = parse(&format!("[{}]", vec![operations; times].join(",")));
        let status = Status::from(json_patch(object, patch).unwrap_err());
        format!(
            "{} {}",
            status.code,
            status.message.rsplit(": ").next().unwrap()
        )
    };
    let test = "{'op':'test','path':'/a','value':null}";
    assert_eq!(
        refusal(value!({}), test, 10_001),
        "413 a JSON patch may have 10000 operations, not 10001"
    );
    let double = "{'op':'copy','from':'/l','path':'/l/-'}";
    assert_eq!(
        refusal(value!({"l": [("x".repeat(1000))]}), double, 40),
        "422 the copies add more than 3145728 bytes"
    );
    let wrap = "{'op':'add','path':'/b','value':{}},{'op':'move','from':'/a','path':'/b/a'},{'op':'move','from':'/b','path':'/a'}";
    assert_eq!(
        refusal(value!({"a": 1}), wrap, 300),
        "422 the result would nest deeper than 200 levels"
    );
    let shift = "{'op':'remove','path':'/l/0'}";
    let long = value!({"l": (vec![0; 100_000])});
    assert_eq!(
        refusal(long, shift, 1000),
        "413 the patch changes large lists or maps too many times"
    );
}

#[test]
fn a_merge_patch_merges_maps_and_replaces_all_else() {
    let cases = [
        ("{'m':{'a':null,'c':3}}", "{'l':[1],'m':{'b':2,'c':3}}"),
        ("{'l':[null,{'a':null}],'m':null}", "{'l':[null,{}]}"),
        (
            "{'l':{'a':{'b':null}},'m':1,'absent':null}",
            "{'l':{'a':{}},'m':1}",
        ),
        ("[]", "400"),
        ("null", "400"),
    ];
    for (patch, expected) in cases {
        assert_eq!(
            outcome(merge_patch(
                parse("{'l':[1],'m':{'a':1,'b':2}}"),
                parse(patch)
            )),
            parse(expected),
            "{patch}"
        );
    }
}

fn strategic(type_name: &str, object: Value, patch: Value) -> Value {
    outcome(strategic_merge_patch(
        object,
        patch,
        builtin::by_name(type_name).unwrap(),
    ))
}

#[test]
fn strategic_patches_follow_their_directives() {
    let container = [
        ("{'args':['a']}", "{'args':['b']}", "{'args':['b']}"),
        (
            "{'env':[{'name':'a','value':'1'}]}",
            "{'env':[{'name':'a','value':null}]}",
            "{'env':[{'name':'a'}]}",
        ),
        (
            "{'env':[{'name':'a'}]}",
            "{'env':[{'name':'b'},{'$patch':'replace'}]}",
            "{'env':[{'name':'b'}]}",
        ),
        (
            "{}",
            "{'env':[{'name':'a','$patch':'delete'},{'name':'b','value':null}]}",
            "{'env':[{'name':'b'}]}",
        ),
        (
            "{'resources':{'limits':{}}}",
            "{'resources':{'$patch':'replace','claims':[]}}",
            "{'resources':{'claims':[]}}",
        ),
        (
            "{'resources':{'limits':{}}}",
            "{'resources':{'$patch':'delete'}}",
            "{'resources':{}}",
        ),
        (
            "{'name':'a','tty':true}",
            "{'$retainKeys':['name','image'],'image':'b'}",
            "{'name':'a','image':'b'}",
        ),
        ("{}", "{'$retainKeys':['name'],'image':'b'}", "400"),
        ("{}", "{'$setElementOrder':[]}", "400"),
        ("{}", "[]", "400"),
        ("{'env':[]}", "{'env':[[]]}", "422"),
        ("{'env':[{'name':'a'}]}", "{'env':[{'value':'1'}]}", "500"),
        ("{'env':[{'name':'a'}]}", "{'env':['a']}", "500"),
        ("{}", "{'$patch':'frob'}", "500"),
        ("{}", "{'env':[],'$setElementOrder/env':[]}", "500"),
        (
            "{}",
            "{'env':[{'name':'a'}],'$setElementOrder/env':[{'name':'b'}]}",
            "500",
        ),
    ];
    let others = [
        (
            "meta.v1.ObjectMeta",
            (
                "{'finalizers':['a','b']}",
                "{'finalizers':['c','a']}",
                "{'finalizers':['c','a','b']}",
            ),
        ),
        (
            "meta.v1.ObjectMeta",
            (
                "{'finalizers':['a','b']}",
                "{'$deleteFromPrimitiveList/finalizers':['a']}",
                "{'finalizers':['b']}",
            ),
        ),
        (
            "policy.v1.PodDisruptionBudgetSpec",
            (
                "{'selector':{'matchLabels':{}}}",
                "{'selector':{}}",
                "{'selector':{}}",
            ),
        ),
    ];
    for (type_name, (object, patch, expected)) in container
        .map(|case| ("core.v1.Container", case))
        .into_iter()
        .chain(others)
    {
        assert_eq!(
            strategic(type_name, parse(object), parse(patch)),
            parse(expected),
            "{patch}"
        );
    }
}

#[test]
fn a_strategic_patch_that_keeps_returning_to_a_large_item_is_refused() {
    let pod = value!({"containers": [{"name": "a", "env": (vec![value!({"name": "a"}); 3000])}]});
    let visit = value!({"name": "a", "$deleteFromPrimitiveList/env": []});
    assert_eq!(
        strategic(
            "core.v1.PodSpec",
            pod,
            value!({"containers": (vec![visit; 3000])})
        ),
        value!(413)
    );
}

#[test]
fn a_strategic_patch_orders_a_list_as_upstream_does() {
    // Each letter is an item; a capital deletes it.
    let items = |letters: &str| {
        Value::from_iter(letters.chars().map(|letter| match letter.to_string() {
            name if letter.is_lowercase() => value!({"name": name}),
            name => value!({"name": (name.to_lowercase()), "$patch": "delete"}),
        }))
    };
    let cases = [
        ("abc", "d", None, "dabc"),
        ("abc", "cd", None, "abcd"),
        ("abc", "ca", None, "bca"),
        ("abc", "Bd", None, "dac"),
        ("aba", "", None, "aab"),
        ("abc", "", Some("ca"), "bca"),
        ("abc", "d", Some("ad"), "adbc"),
        ("abc", "dB", Some("ad"), "acd"),
    ];
    for (live, patch, order, expected) in cases {
        let mut body = value!({"env": (items(patch))});
        if let Some(order) = order {
            body.set("$setElementOrder/env", items(order));
        }
        let patched = strategic("core.v1.Container", value!({"env": (items(live))}), body);
        assert_eq!(patched["env"], items(expected), "{live} {patch} {order:?}");
    }
}
