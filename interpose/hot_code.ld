/* Puts the code that each launch and allocation runs side by side. Spread over the library, it takes
   so many pages that the program evicts their translations between two hooks. The patterns are parts of
   mangled names, and one that matches nothing costs only time. */
SECTIONS {
  .text : {
    /* Stacks */
    *(.text._Z*CaptureFrames* .text._Z*CaptureNativeStack* .text._Z*CaptureStack* .text._Z*CaptureOuterStack*
      .text._Z*HashStack* .text._Z*HashPythonStack* .text._Z*TopPythonFrame* .text._Z*TheInterpreter*
      .text._Z*FirstArgumentsOf*)
    /* PyTorch's hooks */
    *(.text._Z*AllocateTensor* .text._Z*FreeLate* .text._Z*TakeSpare* .text._Z*TakeBlock* .text._Z*Affords*
      .text._Z*AffordableCost* .text._Z*DivertFree* .text._Z*QuarantineApplies* .text._Z*QuarantineBudget*
      .text._Z*QuarantinedBlock* .text._Z*CurrentStream* .text._Z*TorchHasDefaultRules* .text._Z*TorchFigures*
      .text._Z*6Change* .text._Z*NewTensor* .text._Z*AddTensor* .text._Z*FreeTensor* .text._Z*RetireTensor*
      .text._Z*RemoveTensor* .text._Z*PrefetchTensor* .text._Z*4HereE* .text._Z*NoteUnwritten*
      .text._Z*NoteFreed* .text._Z*CheckReissue* .text._Z*empty_generic* .text._Z*empty_strided_generic*
      .text._Z*ShapeBeingMade* .text._Z*InternShape* .text._Z*get_and_increment* .text._Z*ForwardCallOfNode*
      .text._Z*RunningModules* .text._Z*RunningOperator* .text._Z*CountLaunchForOperators*
      .text._Z*CallBehindLaunch* .text._Z*CallsOfThread* .text._Z*ExtensionCall* .text._Z*ViewOfImpl*
      .text._Z*type_caster* .text._Z*5AuditE*)
    /* The map */
    *(.text._Z*9RangeTree* .text._Z*7MapView4Find* .text._Z*LegalTensor* .text._Z*7MapView5Owner*
      .text._Z*BlockBefore* .text._Z*InsertLegal* .text._Z*Tables8Remember* .text._Z*TensorsIn*
      .text._Z*6Grants7Denials* .text._Z*11AllocationsEv*)
    /* A launch */
    *(.text._Z*7kLaunchM* .text._Z*6LaunchERK* .text._Z*11EagerLaunch* .text._Z*7Binding*
      .text._Z*10Parameters* .text._Z*5Roots* .text._Z*FillBounds* .text._Z*FillSlot* .text._Z*SignatureOf*
      .text._Z*7Sampler6Choose* .text._Z*7History3Add* .text._Z*Kernel5Known* .text._Z*TwinIn*
      .text._Z*Kernel7Refresh* .text._Z*Kernels4Find* .text._Z*GetUnproven* .text._Z*8Contexts*
      .text._Z*9ContextOf* .text._Z*DeviceOf* .text._Z*FillAddresses* .text._Z*Context7Prepare*
      .text._Z*SharedLimit* .text._Z*6Advise* .text._Z*9Selection* .text._Z*TheSelection*
      .text._Z*Streams3Get* .text._Z*StreamKeyOf* .text._Z*IsCapturing* .text._Z*CapturedGraph*
      .text._Z*AllCaptures* .text._Z*AllKernels* .text._Z*AllStreams* .text._Z*LastSwitch* .text._Z*6UsesOf*
      .text._Z*SideEffects2Of* .text._Z*NoteFlags* .text._Z*StreamOrder5Queue* .text._Z*StreamOrder4Join*
      .text._Z*JoinImplied* .text._Z*NoteOperator* .text._Z*LaunchFactsD* .text._Z*TheSuppressor*
      .text._Z*StopCountingIfQuiet*)
    /* All of them */
    *(.text._Z*ProcessOptionsEv* .text._Z*interpose*8Allocate* .text._Z*interpose*4Free* .text._Z*_M_release*
      .text._Z*_M_add_ref_copy* .text._Z*LowLevelHash*)
    /* The rest. Profilers look for all code in one section. */
    *(.text .text.*)
  }
} INSERT BEFORE .fini;
