<nvidia_smi_log>
<attached_gpus>1</attached_gpus>
<gpu id="00000000:11:00.0">
<serial>1650000000101</serial>
<uuid>GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f901</uuid>
<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>
</gpu>
</nvidia_smi_log>
