/* Puts the code that each launch and allocation runs side by side. Spread over the library, it takes
   so many pages that the program evicts their translations between two hooks. Each pattern begins a
   mangled name, and one that matches nothing costs only time. A wildcard before its end would make
   the link take minutes. */
SECTIONS {
  .text : {
    /* Stacks */
    *(
      .text._ZN8cushadow6report12_GLOBAL__N_113CaptureFrames*
      .text._ZN8cushadow6report18CaptureNativeStack*
      .text._ZN8cushadow6report12CaptureStack*
      .text._ZN8cushadow6report17CaptureOuterStack*
      .text._ZN8cushadow6report12_GLOBAL__N_19HashStack*
      .text._ZN8cushadow6report15HashPythonStack*
      .text._ZN8cushadow6report14TopPythonFrame*
      .text._ZN8cushadow6report12_GLOBAL__N_114TheInterpreter*
      .text._ZN8cushadow6report16FirstArgumentsOf*
    )
    /* PyTorch's hooks */
    *(
      .text._ZN8cushadow10frameworks12_GLOBAL__N_114AllocateTensor*
      .text._ZN8cushadow10frameworks12_GLOBAL__N_18FreeLate*
      .text._ZZN8cushadow10frameworks12_GLOBAL__N_18FreeLate*
      .text._ZN8cushadow10frameworks9TakeSpare*
      .text._ZN8cushadow10frameworks9TakeBlock*
      .text._ZN8cushadow6launch14Affords*
      .text._ZN8cushadow10frameworks12_GLOBAL__N_114AffordableCost*
      .text._ZN8cushadow10frameworks10DivertFree*
      .text._ZN8cushadow10frameworks12_GLOBAL__N_117QuarantineApplies*
      .text._ZN8cushadow6launch16QuarantineBudget*
      .text._ZN8cushadow10frameworks12_GLOBAL__N_113CurrentStream*
      .text._ZN8cushadow10frameworks20TorchHasDefaultRules*
      .text._ZN8cushadow10frameworks12TorchFigures*
      .text._ZN8cushadow10frameworks12_GLOBAL__N_16Change*
      .text._ZN8cushadow10frameworks9NewTensor*
      .text._ZN8cushadow6shadow13AllocationMap9AddTensor*
      .text._ZN8cushadow6shadow16AllocationTables9AddTensor*
      .text._ZN8cushadow10frameworks12_GLOBAL__N_19AddTensor*
      .text._ZN8cushadow10frameworks10FreeTensor*
      .text._ZN8cushadow6shadow16AllocationTables12RetireTensor*
      .text._ZN8cushadow10frameworks12_GLOBAL__N_112RetireTensor*
      .text._ZN8cushadow6shadow13AllocationMap12RemoveTensor*
      .text._ZN8cushadow6shadow13AllocationMap14PrefetchTensor*
      .text._ZN8cushadow10frameworks12_GLOBAL__N_14HereE*
      .text._ZN8cushadow10frameworks13NoteUnwritten*
      .text._ZN8cushadow6launch9NoteFreed*
      .text._ZN8cushadow6launch12CheckReissue*
      .text._ZN2at6detail13empty_generic*
      .text._ZN2at6detail21empty_strided_generic*
      .text._ZN8cushadow10frameworks14ShapeBeingMade*
      .text._ZN8cushadow6report11InternShape*
      .text._ZN2at15sequence_number17get_and_increment*
      .text._ZN8cushadow10frameworks17ForwardCallOfNode*
      .text._ZN8cushadow10frameworks14RunningModules*
      .text._ZN8cushadow10frameworks15RunningOperator*
      .text._ZN8cushadow10frameworks23CountLaunchForOperators*
      .text._ZN8cushadow10frameworks16CallBehindLaunch*
      .text._ZN8cushadow10frameworks12_GLOBAL__N_113CallsOfThread*
      .text._ZN8cushadow10frameworks13ExtensionCall*
      .text._ZN8cushadow10frameworks12_GLOBAL__N_110ViewOfImpl*
      .text._ZN8pybind116detail11type_caster*
      .text._ZN8cushadow10frameworks12_GLOBAL__N_15AuditE*
    )
    /* The map */
    *(
      .text._ZN8cushadow6shadow9RangeTree*
      .text._ZNK8cushadow6shadow9RangeTree*
      .text._ZN8cushadow5QueueINS_6shadow9RangeTree*
      .text._ZNK8cushadow6shadow7MapView4Find*
      .text._ZN8cushadow6shadow7MapView11LegalTensor*
      .text._ZN8cushadow6shadow7MapView5Owner*
      .text._ZN8cushadow6shadow16AllocationTables11BlockBefore*
      .text._ZN8cushadow6shadow16AllocationTables11InsertLegal*
      .text._ZN8cushadow6shadow16AllocationTables8Remember*
      .text._ZN8cushadow6shadow16AllocationTables9TensorsIn*
      .text._ZNK8cushadow6shadow6Grants7Denials*
      .text._ZN8cushadow6shadow11AllocationsEv*
    )
    /* A launch */
    *(
      .text._ZNK8cushadow9interpose7kLaunchM*
      .text._ZN8cushadow6launch6LaunchERK*
      .text._ZN8cushadow6launch12_GLOBAL__N_111EagerLaunch*
      .text._ZNK8cushadow6launch12_GLOBAL__N_111EagerLaunch*
      .text._ZN8cushadow6launch7Binding*
      .text._ZNK8cushadow6launch7Binding*
      .text._ZN8cushadow6launch10Parameters*
      .text._ZN8cushadow6launch5Roots*
      .text._ZNK8cushadow6launch5Roots*
      .text._ZN8cushadow6launch10FillBounds*
      .text._ZN8cushadow6launch12_GLOBAL__N_18FillSlot*
      .text._ZN8cushadow6launch11SignatureOf*
      .text._ZN8cushadow6launch7Sampler6Choose*
      .text._ZN8cushadow6launch7History3Add*
      .text._ZN8cushadow6launch6Kernel5Known*
      .text._ZN8cushadow6launch6Kernel6TwinIn*
      .text._ZN8cushadow6launch6Kernel7Refresh*
      .text._ZN8cushadow6launch7Kernels4Find*
      .text._ZN8cushadow6launch7Kernels11GetUnproven*
      .text._ZN8cushadow6launch8Contexts*
      .text._ZN8cushadow6launch9ContextOf*
      .text._ZN8cushadow6launch8DeviceOf*
      .text._ZNK8cushadow6launch7Context13FillAddresses*
      .text._ZN8cushadow6launch7Context7Prepare*
      .text._ZNK8cushadow6launch4Twin11SharedLimit*
      .text._ZN8cushadow6launch8Searches6Advise*
      .text._ZZN8cushadow6launch8Searches6Advise*
      .text._ZN8cushadow6launch9Selection*
      .text._ZNK8cushadow6launch9Selection*
      .text._ZN8cushadow6launch12TheSelection*
      .text._ZN8cushadow6launch7Streams3Get*
      .text._ZN8cushadow6launch11StreamKeyOf*
      .text._ZN8cushadow6launch11IsCapturing*
      .text._ZN8cushadow6launch13CapturedGraph*
      .text._ZN8cushadow6launch11AllCaptures*
      .text._ZN8cushadow6launch10AllKernels*
      .text._ZN8cushadow6launch10AllStreams*
      .text._ZN8cushadow6launch10LastSwitch*
      .text._ZN8cushadow6launch6UsesOf*
      .text._ZN8cushadow6launch11SideEffects2Of*
      .text._ZN8cushadow6launch9NoteFlags*
      .text._ZN8cushadow6shadow11StreamOrder9NoteFlags*
      .text._ZN8cushadow6shadow11StreamOrder5Queue*
      .text._ZN8cushadow6shadow11StreamOrder4Join*
      .text._ZN8cushadow6shadow11StreamOrder11JoinImplied*
      .text._ZN8cushadow6report12NoteOperator*
      .text._ZN8cushadow6launch11LaunchFactsD*
      .text._ZN8cushadow6report13TheSuppressor*
      .text._ZN8cushadow5cupti19StopCountingIfQuiet*
    )
    /* All of them */
    *(
      .text._ZN8cushadow14ProcessOptionsEv*
      .text._ZN8cushadow9interpose12_GLOBAL__N_18Allocate*
      .text._ZN8cushadow9interpose4Free*
      .text._ZN8cushadow9interpose12_GLOBAL__N_14Free*
      .text._ZNSt16_Sp_counted_baseILN9__gnu_cxx12_Lock_policyE2EE24_M_release*
      .text._ZNSt16_Sp_counted_baseILN9__gnu_cxx12_Lock_policyE2EE10_M_release*
      .text._ZNSt16_Sp_counted_baseILN9__gnu_cxx12_Lock_policyE2EE15_M_add_ref_copy*
    )
    /* The rest. Profilers look for all code in one section. */
    *(.text .text.*)
  }
} INSERT BEFORE .fini;
