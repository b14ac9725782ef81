"""`pi-rpc models`."""

import anyio

from pi_rpc.api.methods.choices import listed_model
from pi_rpc.api.results import ListedModel
from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.setup import directory_for, factory_for
from pi_rpc.cli.terminal import complain, plain, print_json, print_table


def main(arguments: Arguments) -> int:
    with factory_for(arguments) as factory:
        services = anyio.run(factory.create_services, directory_for(arguments))
    runtime = services.model_runtime
    for diagnostic in runtime.diagnostics:
        complain(diagnostic.message)
    models = [listed_model(runtime, model) for model in runtime.models()]
    if arguments.json:
        print_json({"models": [model.to_json() for model in models]})
        return 0
    headings = ["model", "window", "output", "$/M in", "$/M out", "usable"]
    print_table(headings, [_row(model) for model in models])
    for reason in dict.fromkeys(model.unavailable_reason for model in models):
        if reason:
            print(f"\n{plain(reason)}")
    return 0


def _row(model: ListedModel) -> list[str]:
    prices = [f"{model.cost.input:g}", f"{model.cost.output:g}"] if model.cost else ["-", "-"]
    sizes = [f"{model.context_window:,}", f"{model.max_tokens:,}"]
    return [f"{model.provider}/{model.id}", *sizes, *prices, "yes" if model.available else "no"]
