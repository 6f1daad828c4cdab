#!/usr/bin/env bash
# usage: chart.sh
#
# Checks the chart's ServiceMonitor, PrometheusRule and right to create Jobs, as Helm renders them.
# It needs no cluster.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
deploy=$here/../../deploy
# shellcheck source-path=SCRIPTDIR
source "$here/lib.sh"
"$here/cluster.sh" install
export PATH=$WATTCHDOG_LIVE/kubernetes/bin:$PATH
command -v promtool >/dev/null || apt_install prometheus
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export KUBECONFIG=/dev/null

render() { helm template other "$deploy/chart" --namespace gpus "$@"; }

# field KIND JSONPATH: from the object of that kind in rendered.yaml
field() {
    kubectl annotate --local -f rendered.yaml read=true -o "jsonpath={.kind} $2{'\n'}" | sed -n "s/^$1 //p"
}

# expect WHAT FOUND EXPECTED
expect() { [[ $2 == "$3" ]] || die "$1 is '$2', and should be '$3'"; }

# refuses VALUES WORDS
refuses() {
    if render --set "$1" >refusal 2>&1; then die "the chart takes $1"; fi
    grep -qF "$2" refusal || die "for $1, the chart says: $(<refusal)"
}

# test_rules SED-SCRIPT: runs promtool's tests, so edited, on the rendered rules.
test_rules() {
    field PrometheusRule '{.spec}' >alerts.yml
    sed "$1" "$deploy/monitoring/alerts.test.yml" >alerts.test.yml
    promtool test rules alerts.test.yml >promtool.log 2>&1 || die "$(<promtool.log)"
}

render >rendered.yaml
if grep 'monitoring.coreos.com\|public_url' rendered.yaml; then die "that is on by default"; fi
refuses monitoring.serviceMonitor.enabled=true 'needs pages.tokenSecret'
refuses monitoring.serviceMonitor.enable=true "'enable'"
refuses pages.publicUrl=gpus.example.com publicUrl

render --set monitoring.prometheusRule.enabled=true >rendered.yaml
test_rules ''
read -ra alerts < <(field PrometheusRule '{.spec.groups[*].rules[*].alert}')
read -ra runbooks < <(field PrometheusRule '{.spec.groups[*].rules[*].annotations.runbook_url}')
expect 'the number of rules' "${#alerts[@]}" "$(grep -c -e '- alert:' "$deploy/monitoring/alerts.yml")"
for place in "${!alerts[@]}"; do
    anchor=${alerts[place]#Wattchdog}
    expect "the runbook of ${alerts[place]}" "${runbooks[place]:-}" "http://127.0.0.1:9477/runbooks#${anchor,,}"
done

render --set pages.tokenSecret=secret,pages.publicUrl=https://gpus.example.com/ \
    --set=monitoring.{serviceMonitor,prometheusRule}.{enabled=true,labels.release=stack} >rendered.yaml
grep -qF '"public_url" = "https://gpus.example.com"' rendered.yaml || die "the config has no public_url"
# The runbooks have moved, and another release that is up does not keep WattchdogQuiet from firing.
test_rules "s|http://127.0.0.1:9477|https://gpus.example.com|
    /up{job.*instance=\"x\"/s|0x30|1x30|
    /up{job.*instance=\"y\"/s|instance=\"y\"|namespace=\"gpus\",service=\"other-wattchdog\"|"

for kind in ServiceMonitor PrometheusRule; do
    expect "the label of the $kind" "$(field $kind '{.metadata.labels.release}')" stack
done
expect 'the selector' "$(field ServiceMonitor '{.spec.selector.matchLabels}')" "$(field Service '{.metadata.labels}')"
job_label=$(field ServiceMonitor '{.spec.jobLabel}') port=$(field ServiceMonitor '{.spec.endpoints[0].port}')
expect 'the job' "$(field Service "{.metadata.labels.${job_label//./\\.}}")" wattchdog
expect 'the port' "$(field Service "{.spec.ports[?(@.name=='$port')].port}")" 9477
expect 'the token' "$(field ServiceMonitor '{.spec.endpoints[0].authorization}')" \
    '{"credentials":{"key":"token","name":"secret"},"type":"Bearer"}'

for test in burn.enabled=true {diagnostics,network,fabric}.hostNetwork=true; do
    render --set "enforce=true,remedy.enabled=false,jobs.$test" >rendered.yaml
    [[ $(field Role '{.rules[*].resources}') == *'"jobs"'* ]] || die "with jobs.$test, the service may create no Job"
done
echo "The chart renders as it should"
