#ifndef DOWNHAUL_DIALECT_REPORTOPS_TD
#define DOWNHAUL_DIALECT_REPORTOPS_TD

include "downhaul/Dialect/OpBase.td"

// An op that shows values to the caller's Python, each time that it runs.
class Dh_ReportOp<string mnemonic, dag own> : Dh_Op<mnemonic, [
    Dh_Trait<"Report">, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let arguments = !con(own, (ins StrAttr:$message, StrArrayAttr:$forms,
                                 OptionalAttr<StrAttr>:$details, Variadic<Dh_RealTensor>:$values));
  let hasVerifier = 1;
}

defvar Dh_Message = "$message `(` $values `)` `as` $forms attr-dict (`:` type($values)^)?";

def Dh_PrintOp : Dh_ReportOp<"print", (ins StrAttr:$stream, UnitAttr:$flush)> {
  let summary = "writes a message to `stdout`, `stderr` or a file of this process";
  let description = [{
    `message` is a format string of Python's, whose fields are positions in `values`. The further
    conversion `{0!%:.3f}` means `"%.3f" % value`. Each of `forms` says which Python object a value
    is: `array`, `scalar` or `number`. With `complex ` in front, its last axis holds the two parts.
    `details` is [JSON](dialect.md#printing-and-raising).
  }];
  let assemblyFormat = !strconcat("(`flush` $flush^)? `to` $stream `,` ", Dh_Message);
}

def Dh_RaiseOp : Dh_ReportOp<"raise", (ins StrAttr:$error)> {
  let summary = "ends the call with an error";
  let description = [{
    `error` names a built-in Python exception. `details` may name a subclass of it, and give other
    arguments than the message. The rest is as for `dh.print`.
  }];
  let assemblyFormat = !strconcat("$error `,` ", Dh_Message);
}

#endif // DOWNHAUL_DIALECT_REPORTOPS_TD
