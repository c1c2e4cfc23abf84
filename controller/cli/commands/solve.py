from pathlib import Path
from typing import Annotated, Any

import typer

from qloop.controller.cli import options

METHODS = (
    "Exact: value-iteration, async-value-iteration, policy-iteration, evaluation. "
    "Simulated: q-learning, sync-q-learning, trajectory-q-learning, simulated-policy-iteration, td."
)
SHOWN = 40  # states whose action is printed


def command(
    mdp: Annotated[str, typer.Argument(metavar="MDP", help="An .npz file, or gym:ID.")],
    method: Annotated[str, typer.Option(help=METHODS)] = "value-iteration",
    discount: Annotated[float | None, typer.Option(help="[default: the file's, or 0.99]")] = None,
    steps: Annotated[int | None, typer.Option(min=0, help="Transitions to simulate [default: 1000000].")] = None,
    seed: options.SeedOption = 0,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Like rule=double; repeatable.")
    ] = None,
    params: Annotated[
        list[str] | None, typer.Option("--param", metavar="KEY=VALUE", help="For gymnasium.make; repeatable.")
    ] = None,
    policy: Annotated[
        str | None, typer.Option(help="To evaluate: an action for each state, like 0,2,1 [default: at random].")
    ] = None,
    norm: Annotated[float, typer.Option(metavar="P", help="The p of the weighted norms.")] = 2.0,
    plot: Annotated[Path | None, typer.Option(metavar="PAGE", help="Chart the iterates beside their ODE.")] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="An .npz for q, values and policy.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Solve a finite MDP, exactly or by simulation."""
    from qloop.controller.rig.load import parse_value
    from qloop.controller.solvers.solve import solve
    from qloop.sim.mdp_file import load_mdp

    def parsed(texts: list[str] | None, option: str) -> dict[str, Any]:
        return {key: parse_value(value) for key, value in options.assignments(texts, option).items()}

    with options.aside():
        result = solve(
            load_mdp(mdp, discount, parsed(params, "--param")),
            method,
            parsed(settings, "--set") | ({} if steps is None else {"steps": steps}),
            policy=None if policy is None else parse_value(policy if policy.startswith("[") else f"[{policy}]"),
            seed=seed,
            p=norm,
            plot=plot,
            out=out,
        )
    options.show(result, as_json, _describe)


def _describe(result: dict[str, Any]) -> str:
    lines = [
        f"{result['mdp']}: {result['states']:,} states and {result['actions']:,} actions, discount "
        f"{result['discount']:g}; {result['method']} took {result['steps']:,} "
        + ("transitions" if result["simulated"] else "sweeps"),
        f"Discounted {result['terms']} from the start: {result['start_value']:.8g}",
    ]
    if result["simulated"]:
        errors = result["errors"]
        lines[-1] += f"; exactly, {result['exact_value']:.8g}"
        if "policy_value" in result:
            lines.append(f"The greedy policy is really worth {result['policy_value']:.8g}")
        lines += [
            f"Error of Q: {errors['sup']:.3g} in the sup norm; {errors['even']:.3g} in the {result['p']:g}-norm, "
            f"or {errors['by_visits']:.3g} weighted by visits",
            result["step_size"],
        ]
    lines.append(f"Bellman residual {result['residual']:.2g}, so Q is within {result['bound']:.2g} of exact")
    more = " ... (all of it with --json or --out)" if result["states"] > SHOWN else ""
    lines.append(f"Greedy policy: {','.join(map(str, result['policy'][:SHOWN]))}{more}")
    return "\n".join(lines + ([f"Wrote {result['plot']}"] if "plot" in result else []))
